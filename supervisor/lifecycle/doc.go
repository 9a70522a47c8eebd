// Package lifecycle is the state machine that registers one CI agent, lets it run one job, and removes the
// registration. It imports no adapter: it calls the CI service through [provider.Service], and controls the
// container's processes through [Runtime].
//
// # Terms
//
//   - Service: GitHub or Azure DevOps. Its API manages registrations, and its broker delivers jobs.
//   - Registration: the service's record of one agent.
//   - Listener: the vendor's process that polls the broker. It starts a worker process, which runs the job's steps.
//   - Run: one call of [Supervisor.Run]. With ONEJOB_REPEAT, a container executes one run after another.
//   - Controller: an external program that creates and removes the registration, and passes onejob a just-in-time
//     configuration.
//   - Placeholder: a registration without a listener, which keeps an Azure pool from being empty.
//   - Retained registration: with ONEJOB_REPEAT, a disabled registration that keeps the pool from being empty between two runs.
//   - Pending registration: one that may exist. Unless a listener uses it, it is removed in the background.
//   - Exit reason: an [Outcome] and a message. Recording one makes the run exit as soon as it has no job.
//   - Retire: deregister the agent, and exit without having run a job.
//   - Outage: a period in which the agent cannot listen because the service is unreachable.
//   - Lease: the service's time limit on a running job, which the listener renews.
//   - Stop signal: SIGTERM, SIGHUP, SIGINT or SIGQUIT. The last two are interrupts: they cancel a job immediately.
//   - Grace period: ONEJOB_STOP_TIMEOUT, measured from the first stop signal. It bounds every wait.
//   - Reserve: the final part of the grace period, which is kept for cancelling the job and removing the registration.
//   - Cancellation: the escalation that terminates the listener and its job: SIGINT to the listener, then SIGTERM and
//     SIGKILL to the steps, then SIGKILL to every process.
//
// # Concurrency
//
// One goroutine, the event loop, owns all fields of a Supervisor. A state handler is sequential code that blocks only
// in waitUntil, directly or through awaitResult. While it blocks, waitUntil handles signals, runtime events and
// callbacks, so any field may have changed when it returns. Network and disk I/O run on other goroutines, which
// return their results as callbacks.
//
// # Reading order
//
//  1. transitions.go: the states, the transition table, and the two forced transitions that override it.
//  2. supervisor.go and runtime.go: the exported API, and the interface to the container.
//  3. event_loop.go: how a state handler waits, and how events update the Supervisor.
//  4. The state handlers of a normal run: register_states.go, connect_states.go, job_states.go and cleanup_states.go.
//  5. The other state handlers: recovery_states.go after a listener failure, and retire_states.go to exit without a job.
//  6. shutdown.go: stop signals, the grace period and cancellation.
//  7. As needed, the data that the handlers share: listener.go, job.go, registrations.go, removal.go, repeat.go,
//     retries.go, lease.go, service.go and report.go.
package lifecycle
