package sim

import "slices"

// AddRepository gives the organisation another repository beside "widgets". None has any runs to list.
func (g *GitHub) AddRepository(name string) {
	defer g.write()()
	g.repositories = append(g.repositories, name)
}

func (g *GitHub) repositoryRoutes(r router, root string) {
	g.repositories = []string{"widgets"}
	listRepositories := g.admin(func(req *request) reply {
		answer := page(g, req, "all", g.repositories, func(name string) object { return object{"name": name} })
		answer.body = answer.body.(object)["all"] // this list has no envelope
		return answer
	})
	listRuns := g.admin(func(req *request) reply {
		if !slices.Contains(g.repositories, req.PathValue("repository")) {
			return githubNotFound()
		}
		return ok(object{"total_count": 0, "workflow_runs": []object{}})
	})
	// The user octocat has repositories with the same names as the organisation's.
	for owner, ownerKind := range map[string]string{"acme": "orgs", "octocat": "users"} {
		r.route("GET "+root+"/"+ownerKind+"/"+owner+"/repos", OpJobRequests, listRepositories)
		r.route("GET "+root+"/repos/"+owner+"/{repository}/actions/runs", OpJobRequests, listRuns)
	}
}
