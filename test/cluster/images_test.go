//go:build cluster

package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"

	"onejob/test/harness"
	"onejob/test/sim"
)

const (
	agentUID    = 1001
	dockerImage = "localhost/docker:test"
	toolCache   = "/opt/hostedtoolcache"
)

func agentImage(platform, tag string) string { return "localhost/onejob-" + platform + ":" + tag }

// importImages builds the images from this machine's files, as there is no registry. The agents' images have the
// user, directory and entrypoint of those in images/, and the tags 1 and 2.
func importImages() error {
	onejob, err := harness.BuildOnejob()
	if err != nil {
		return err
	}
	standin, err := harness.BuildFakeAgent()
	if err != nil {
		return err
	}
	shell, client, engine := shellLayer(), programLayer("docker", "curl"), programLayer("dockerd", "containerd", "containerd-shim-runc-v2", "runc")

	var all bundle
	all.add(object{"User": "65535", "Entrypoint": []string{"sh", "-c", "trap exit TERM; sleep 86400 & wait"}}, []string{"localhost/pause:test"}, shell)
	all.add(object{}, []string{dockerImage}, shell, client, engine)
	for platform, agent := range map[string]struct{ dir, product, toolVariable string }{
		sim.PlatformGitHub: {"/home/runner", "Runner", "RUNNER_TOOL_CACHE"},
		sim.PlatformAzure:  {"/azp", "Agent", "AGENT_TOOLSDIRECTORY"},
	} {
		files := newArchive()
		files.copy("/usr/local/bin/onejob", onejob)
		files.owner = agentUID
		files.directory(agent.dir, 0o755)
		files.directory(agent.dir+"/bin", 0o755)
		files.copy(agent.dir+"/bin/"+agent.product+".Listener", standin)
		files.copy(agent.dir+"/bin/"+agent.product+".Worker", standin)
		files.file(agent.dir+"/externals/node/version", []byte("the agent's own\n"))
		files.directory(toolCache, 0o755)
		files.file(toolCache+"/preinstalled", []byte("the image's tool\n"))
		all.add(object{
			"User": fmt.Sprint(agentUID), "WorkingDir": agent.dir, "Entrypoint": []string{"/usr/local/bin/onejob"},
			"Env": []string{agent.toolVariable + "=" + toolCache},
		}, []string{agentImage(platform, "1"), agentImage(platform, "2")}, shell, client, files.close())
	}
	return all.load()
}

func shellLayer() *archive {
	files := newArchive()
	files.directory("/tmp", 0o1777)
	files.directory("/run", 0o755)
	files.link("/var/run", "../run")
	files.file("/etc/group", []byte("root:x:0:\n"))
	files.file("/etc/passwd", []byte("root:x:0:0::/root:/bin/sh\n"))
	files.copy("/bin/busybox", files.find("busybox"))
	for applet := range strings.FieldsSeq("sh cat cp ls mkdir rm sleep tar test touch wget") {
		files.link("/bin/"+applet, "busybox")
	}
	return files.close()
}

// programLayer holds programs and their libraries.
func programLayer(programs ...string) *archive {
	files, libraries := newArchive(), map[string]bool{}
	for _, program := range programs {
		path := files.find(program)
		files.copy("/bin/"+program, path)
		listing, _ := runCommand(nil, "ldd", path) // it fails for a static program
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(listing, -1) {
			libraries[library] = true
		}
	}
	for library := range libraries {
		files.copy(library, library)
	}
	return files.close()
}

// archive is a tar file in memory. It collects its errors.
type archive struct {
	data   bytes.Buffer
	writer *tar.Writer
	owner  int
	digest string
	err    error
}

func newArchive() *archive {
	a := &archive{}
	a.writer = tar.NewWriter(&a.data)
	return a
}

func (a *archive) note(err error) { a.err = errors.Join(a.err, err) }

func (a *archive) entry(path string, header tar.Header) {
	header.Name, header.Uid, header.Gid = strings.TrimPrefix(path, "/"), a.owner, a.owner
	a.note(a.writer.WriteHeader(&header))
}

func (a *archive) directory(path string, mode int64) {
	a.entry(path, tar.Header{Typeflag: tar.TypeDir, Mode: mode})
}

func (a *archive) link(path, target string) {
	a.entry(path, tar.Header{Typeflag: tar.TypeSymlink, Linkname: target})
}

func (a *archive) file(path string, content []byte) {
	a.entry(path, tar.Header{Mode: 0o755, Size: int64(len(content))})
	_, err := a.writer.Write(content)
	a.note(err)
}

func (a *archive) json(path string, value any) {
	content, err := json.Marshal(value)
	a.note(err)
	a.file(path, content)
}

func (a *archive) copy(path, source string) {
	content, err := os.ReadFile(source)
	a.note(err)
	a.file(path, content)
}

func (a *archive) find(program string) string {
	path, err := exec.LookPath(program)
	a.note(err)
	return path
}

func (a *archive) close() *archive {
	a.note(a.writer.Close())
	a.digest = fmt.Sprintf("%x", sha256.Sum256(a.data.Bytes()))
	return a
}

// bundle is a set of images in the format of "docker save".
type bundle struct{ images []image }

type image struct {
	config object
	tags   []string
	layers []*archive
}

func (b *bundle) add(config object, tags []string, layers ...*archive) {
	env, _ := config["Env"].([]string)
	config["Env"] = append(env, "PATH=/usr/local/bin:/bin")
	b.images = append(b.images, image{config, tags, layers})
}

func (b *bundle) load() error {
	saved, written := newArchive(), map[*archive]bool{}
	var manifest []object
	for i, image := range b.images {
		var paths, digests []string
		for _, layer := range image.layers {
			paths, digests = append(paths, layer.digest+".tar"), append(digests, "sha256:"+layer.digest)
			if !written[layer] {
				written[layer] = true
				saved.note(layer.err)
				saved.file(layer.digest+".tar", layer.data.Bytes())
			}
		}
		config := fmt.Sprintf("%d.json", i)
		saved.json(config, object{
			"os": "linux", "architecture": runtime.GOARCH, "config": image.config, "rootfs": object{"type": "layers", "diff_ids": digests},
		})
		manifest = append(manifest, object{"Config": config, "RepoTags": image.tags, "Layers": paths})
	}
	saved.json("manifest.json", manifest)
	if saved.close().err != nil {
		return saved.err
	}
	_, err := runCommand(&saved.data, "ctr", "--namespace=k8s.io", "images", "import", "-")
	return err
}
