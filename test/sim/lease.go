package sim

import "time"

// renew acquires the job, or extends its lease.
func (c *core) renew(j *job) (lockedUntil time.Time) {
	if !j.Acquired {
		j.Acquired, j.AcquiredAt = true, time.Now()
		if j.record.JobsAcquired++; j.record.JobsAcquired > 1 {
			c.counters.SecondJobs++
		}
	}
	j.LeaseExpiresAt = time.Now().Add(c.switches.LeaseDuration)
	c.after(&j.deadline, c.switches.LeaseDuration, func() { c.lose(j) })
	return j.LeaseExpiresAt.UTC()
}
