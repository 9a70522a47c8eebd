package main

import (
	"syscall"

	"onejob/test/sim"
)

var scenes = []struct {
	title string
	play  func(*stage)
}{
	{"one job", oneJob},
	{"a broker fault, then a stop while idle", brokerFault},
	{"a stop in mid-job", stopInMidJob},
}

func oneJob(s *stage) {
	s.start()
	s.untilPhase("idle")
	s.showPool()
	s.narrate("a job is queued")
	job := s.service.QueueJob(sim.NewScriptJob(s.latch.Script()))
	s.untilWorking()
	s.showPool()
	s.latch.Release()
	s.untilExit(0)
	s.showJob(job)
}

func brokerFault(s *stage) {
	s.narrate("the broker is down")
	outage := s.service.RefuseConnections(sim.AllBroker)
	s.start()
	s.untilLine("connect error")
	s.showPool()
	s.narrate("the broker is back; left alone, the listener would sleep for 30 s")
	outage.Clear()
	s.untilPhase("idle")
	s.showPool()
	s.narrate("SIGTERM")
	s.signal(syscall.SIGTERM)
	s.untilExit(0)
}

func stopInMidJob(s *stage) {
	job := s.service.QueueJob(sim.NewScriptJob(s.latch.Script()))
	s.start()
	s.untilWorking()
	s.showPool()
	s.narrate("SIGTERM, with the 10 s that docker stop allows")
	s.signal(syscall.SIGTERM)
	s.untilExit(128 + int(syscall.SIGTERM))
	s.showJob(job)
}
