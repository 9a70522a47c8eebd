package sim

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// The feed is the one thing here that the real services lack. A fake agent uses it to show a job's progress at once, and
// holds a request open on it, so that BusyTimeout can start the moment that listener and worker are both dead.
// It meets no faults and is not counted.

// feedVariable is the job variable that holds the feed's URL.
const feedVariable = "sim.feed"

type feed struct {
	*core
	url string
}

// startFeed gives the feed a port of its own, which no refusal closes.
func (c *core) startFeed() (feed, error) {
	mux := http.NewServeMux()
	p, err := c.listen(mux, false)
	if err != nil {
		return feed{}, err
	}
	f := feed{core: c, url: p.url}
	mux.HandleFunc("GET /{job}/attach", f.attach)
	mux.HandleFunc("POST /{job}/step", f.update(func(j *job, body []byte) {
		index, _ := strconv.Atoi(string(body))
		j.StepsRun = append(j.StepsRun, index)
	}))
	mux.HandleFunc("POST /{job}/log", f.update((*job).appendLog))
	return f, nil
}

func (f feed) urlFor(j *job) string { return fmt.Sprintf("%s/%d/", f.url, j.ID) }

func (f feed) withJob(req *http.Request, change func(*job)) {
	id, _ := strconv.ParseInt(req.PathValue("job"), 10, 64)
	defer f.write()()
	if j := f.jobByID(id); j != nil {
		change(j)
	}
}

func (f feed) update(apply func(*job, []byte)) http.HandlerFunc {
	return func(_ http.ResponseWriter, req *http.Request) {
		if body, err := io.ReadAll(io.LimitReader(req.Body, maxJobLog)); err == nil {
			f.withJob(req, func(j *job) { apply(j, body) })
		}
	}
}

func (f feed) attach(w http.ResponseWriter, req *http.Request) {
	f.withJob(req, func(j *job) { j.attached++ })
	_ = http.NewResponseController(w).Flush() // a client that has left is noticed below
	<-req.Context().Done()
	f.withJob(req, func(j *job) {
		if j.attached--; j.attached == 0 && j.Acquired && !j.Finished {
			f.after(&j.deadline, f.switches.BusyTimeout, func() {
				if j.attached == 0 {
					f.lose(j)
				}
			})
		}
	})
}
