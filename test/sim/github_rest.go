package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const maxRunnerName = 64

func (g *GitHub) restRoutes() router {
	_, path := g.options.Scope.paths()
	const root = "/api/v3"
	scope := root + path
	runners := scope + "/actions/runners"

	r := g.newRouter(githubNotFound())
	r.route("POST "+runners+"/generate-jitconfig", OpRegister, g.admin(g.generateJITConfig))
	r.route("POST "+runners+"/registration-token", OpRegistrationToken, g.admin(g.newToken(registrationToken)))
	r.route("POST "+runners+"/remove-token", OpRegistrationToken, g.admin(g.newToken(removeToken)))
	r.route("GET "+runners, OpList, g.adminOrRemote(g.listRunners))
	r.route("GET "+runners+"/downloads", OpPackages, g.admin(g.listDownloads))
	r.route("GET "+runners+"/deprecations/{version}", OpDeprecation, g.admin(g.getDeprecation))
	r.route("GET "+runners+"/{agent}", OpGet, g.admin(g.getRunner))
	r.route("DELETE "+runners+"/{agent}", OpDelete, g.adminOrRemote(g.deleteRunner))
	if g.options.Scope != Repository {
		r.route("GET "+scope+"/actions/runner-groups", OpPools, g.adminOrRemote(g.listGroups))
	} else {
		r.route("GET "+scope+"/actions/runner-groups", OpPools, g.remote(g.listGroups))
	}
	if g.options.Scope != Enterprise {
		r.route("GET "+scope+"/installation", OpInstallation, g.app(installation))
		r.route("POST "+root+"/app/installations/"+AppInstallationID+"/access_tokens", OpInstallationToken, g.app(g.newToken(installationToken)))
		r.route("DELETE "+root+"/installation/token", OpInstallationToken, g.revokeInstallationToken)
	}
	g.configureRoutes(r, root)
	g.repositoryRoutes(r, root)
	g.addActionRoutes(r, root)
	r.route("GET /mirror/{file}", OpDownload, g.download)
	return r
}

func (g *GitHub) generateJITConfig(req *request) reply {
	var in struct {
		Name       string
		Group      *int64 `json:"runner_group_id"`
		Labels     []string
		WorkFolder string `json:"work_folder"`
	}
	if !req.decode(&in) || in.Name == "" || len(in.Name) > maxRunnerName || in.Group == nil || len(in.Labels) < 1 || len(in.Labels) > 100 {
		return githubError(http.StatusUnprocessableEntity, "Invalid request: name, runner_group_id or labels is missing or out of range.")
	}
	group := g.poolByID(*in.Group)
	if group == nil {
		return githubNotFound()
	}
	if g.named(group, in.Name) != nil {
		return runnerExists(in.Name)
	}
	r := g.register(group, in.Name)
	r.Labels, r.ephemeral = g.stored(in.Labels), true
	return reply{status: http.StatusCreated, body: object{
		"runner": runnerJSON(r), "encoded_jit_config": g.jitConfig(r, cmp.Or(in.WorkFolder, "_work")),
	}}
}

func runnerExists(name string) reply {
	return githubError(http.StatusConflict, "Already exists - A runner with the name "+name+" already exists.")
}

func (g *GitHub) stored(labels []string) []string {
	if g.switches.LowerCaseLabels {
		for i := range labels {
			labels[i] = strings.ToLower(labels[i])
		}
	}
	return labels
}

func (g *GitHub) listRunners(req *request) reply {
	return page(g, req, "runners", g.matching(nil, req.query("name")), runnerJSON)
}

func (g *GitHub) listGroups(req *request) reply {
	return page(g, req, "runner_groups", g.pools, func(p *pool) object {
		return object{"id": p.id, "name": p.name, "default": p.id == 1, "inherited": false, "visibility": "all"}
	})
}

func page[T any](g *GitHub, req *request, key string, all []T, render func(T) object) reply {
	positive := func(name string, fallback int) int {
		if n, err := strconv.Atoi(req.query(name)); err == nil && n > 0 {
			return n
		}
		return fallback
	}
	size, number := min(positive("per_page", 30), g.switches.MaxPageSize), positive("page", 1)
	items := []object{}
	for _, item := range all[min(len(all), (number-1)*size):min(len(all), number*size)] {
		items = append(items, render(item))
	}
	answer := ok(object{"total_count": len(all), key: items})
	if number*size >= len(all) {
		return answer
	}
	link := func(number int, relation string) string {
		query := req.URL.Query()
		query.Set("page", strconv.Itoa(number))
		return fmt.Sprintf("<%s%s?%s>; rel=%q", g.api.url, req.URL.Path, query.Encode(), relation)
	}
	return answer.with("Link", link(number+1, "next")+", "+link((len(all)+size-1)/size, "last"))
}

func (g *GitHub) getRunner(req *request) reply {
	if r := g.find(req.number("agent")); r != nil {
		return ok(runnerJSON(r))
	}
	return githubNotFound()
}

func (g *GitHub) deleteRunner(req *request) reply {
	switch r := g.find(req.number("agent")); {
	case r == nil && !g.switches.DeleteMissingSucceeds:
		return githubNotFound()
	case r == nil:
	case r.busy():
		return githubError(http.StatusUnprocessableEntity,
			"Bad request - Runner "+r.Name+" is currently running a job and cannot be deleted.")
	default:
		g.remove(r, req.call.By)
	}
	return reply{status: http.StatusNoContent}
}

func (g *GitHub) listDownloads(*request) reply {
	downloads := []object{}
	for _, architecture := range g.offeredArchitectures() {
		file := g.packageFile(architecture)
		downloads = append(downloads, object{
			"os": "linux", "architecture": architecture, "filename": file,
			"download_url": g.MirrorURL() + "/" + file, "sha256_checksum": g.published.SHA256, "temp_download_token": g.published.Token,
		})
	}
	return ok(downloads)
}

func runnerJSON(r *record) object {
	labels := []object{}
	for i, name := range r.Labels {
		kind := "custom"
		if slices.Contains([]string{"self-hosted", "linux", "x64", "arm64"}, strings.ToLower(name)) {
			kind = "read-only"
		}
		labels = append(labels, object{"id": i + 1, "name": name, "type": kind})
	}
	system := "unknown"
	if r.Sessions > 0 || r.Online {
		system = "Linux"
	}
	return object{
		"id": r.ID, "name": r.Name, "os": system, "status": r.status(), "busy": r.busy(), "labels": labels,
		"ephemeral": r.ephemeral, "runner_group_id": r.pool.id,
	}
}

func (r *record) status() string {
	if r.online() {
		return "online"
	}
	return "offline"
}
