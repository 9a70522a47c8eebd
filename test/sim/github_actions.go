package sim

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// actionCommit is one version of an action's repository.
type actionCommit struct {
	repository, ref, sha string
	archive              []byte
}

// PublishAction adds a commit to repository (OWNER/NAME), points ref at it, and returns its SHA. The commit is a composite
// action that prints "REPOSITORY ran at SHA". Its tar.gz archive has about archiveSize bytes.
// The same calls produce the same SHAs in every instance.
func (g *GitHub) PublishAction(repository, ref string, archiveSize int) (sha string) {
	defer g.write()()
	parent, _ := g.findActionCommit(repository, ref)
	sha = fmt.Sprintf("%.20x", sha256.Sum256([]byte(parent.sha+repository+ref)))
	commit := actionCommit{repository: repository, ref: ref, sha: sha}
	commit.archive = commit.buildArchive(archiveSize)
	g.actionCommits = append(g.actionCommits, commit)
	return sha
}

func readRandomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// buildArchive uses the file count and the compression ratio of GitHub's own actions, so that extracting it costs as much.
func (c actionCommit) buildArchive(archiveSize int) []byte {
	const fileCount, compressionRatio = 100, 5
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	writer := tar.NewWriter(compressor)
	rootDir := strings.ReplaceAll(c.repository, "/", "-") + "-" + c.sha[:7] + "/"
	// Writes to a bytes.Buffer cannot fail.
	addFile := func(name string, content []byte) {
		_ = writer.WriteHeader(&tar.Header{Name: rootDir + name, Mode: 0o664, Size: int64(len(content))})
		_, _ = writer.Write(content)
	}
	addFile("action.yml", fmt.Appendf(nil, "runs: {using: composite, steps: [{shell: sh, run: echo %s ran at %s}]}", c.repository, c.sha))
	for index := range fileCount {
		var content []byte
		for chunk := range slices.Chunk(readRandomBytes(archiveSize/fileCount), 4096) {
			content = append(content, bytes.Repeat(chunk, compressionRatio)...)
		}
		addFile(fmt.Sprintf("dist/%d.js", index), content)
	}
	_ = writer.Close()
	_ = compressor.Close()
	return archive.Bytes()
}

// findActionCommit resolves ref, which may be a SHA. As on GitHub, repository matches in any letter case.
func (g *GitHub) findActionCommit(repository, ref string) (actionCommit, bool) {
	for _, commit := range slices.Backward(g.actionCommits) {
		if strings.EqualFold(commit.repository, repository) && (strings.EqualFold(commit.ref, ref) || commit.sha == ref) {
			return commit, true
		}
	}
	return actionCommit{}, false
}

// addActionRoutes serves the actions as public repositories, which need no credential.
func (g *GitHub) addActionRoutes(r router, root string) {
	addRoute := func(resource string, op Op, respond func(actionCommit) reply) {
		r.route("GET "+root+"/repos/{owner}/{name}/"+resource+"/{ref...}", op, func(req *request) reply {
			commit, isFound := g.findActionCommit(req.PathValue("owner")+"/"+req.PathValue("name"), req.PathValue("ref"))
			if !isFound {
				return githubNotFound()
			}
			return respond(commit)
		})
	}
	addRoute("commits", OpResolveAction, func(commit actionCommit) reply {
		return ok(object{"sha": commit.sha, "url": g.buildCommitURL(commit, "commits")})
	})
	addRoute("tarball", OpDownloadAction, func(commit actionCommit) reply {
		return ok(commit.archive).with("Content-Type", "application/x-gzip")
	})
}

func (g *GitHub) buildCommitURL(commit actionCommit, resource string) string {
	return fmt.Sprintf("%s/repos/%s/%s/%s", g.APIURL(), commit.repository, resource, commit.sha)
}

// resolveActions returns the download information that the worker requests at the start of a job.
func (g *GitHub) resolveActions(req *request) reply {
	var in struct {
		Actions []struct{ Action, Version string }
	}
	req.decode(&in)
	downloads := object{}
	for _, action := range in.Actions {
		key := action.Action + "@" + action.Version
		commit, isFound := g.findActionCommit(action.Action, action.Version)
		if !isFound {
			return reply{status: http.StatusUnprocessableEntity, body: object{"errors": object{key: object{"message": "Unable to resolve action " + key}}}}
		}
		downloads[key] = object{
			"name": action.Action, "version": action.Version,
			"resolved_name": commit.repository, "resolved_sha": commit.sha, "tar_url": g.buildCommitURL(commit, "tarball"),
		}
	}
	return ok(object{"actions": downloads})
}

// buildActionReference converts Step.Uses to the reference of a step in the job message.
func buildActionReference(uses string) object {
	if repository, ref, isRemote := strings.Cut(uses, "@"); isRemote {
		return object{"type": "repository", "repositoryType": "GitHub", "name": repository, "ref": ref}
	}
	return object{"type": "repository", "repositoryType": "self", "path": uses}
}
