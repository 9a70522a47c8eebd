package rollback

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"

	"onejob/test/harness/fixture"
	"onejob/test/sim"
)

// writeVersion2Record copies a record that release ee3fab7 wrote, and moves its job's span to the given times.
func writeVersion2Record(t *testing.T, source, target string, from, to time.Time) {
	const jobSpanOffset = 52 // the header has no checksum
	record := []byte(fixture.ReadFile(t, source))
	binary.LittleEndian.PutUint64(record[jobSpanOffset:], uint64(from.UnixNano()))
	binary.LittleEndian.PutUint64(record[jobSpanOffset+8:], uint64(to.UnixNano()))
	fixture.Must(t, os.WriteFile(target, record, 0o600))
}

func TestVersion2RecordsAreApplied(t *testing.T) {
	b := newTestContainer(t, sim.PlatformGitHub, "cd home/user; mkdir settings; echo image | tee .npmrc >settings/b")
	work := b.addVolume("/work", "mkdir held; echo 1 >held/file")
	spec := b.newSpec(cleanAll, atWork)
	b.waitForClockTicks()
	jobStartedAt := time.Now()
	b.waitForClockTicks()
	b.RunShell(spec, "cd; echo token >>.npmrc; rm -r settings; mkdir -p /work/last/job; touch login /work/held/new")
	jobEndedAt := time.Now()
	b.waitForClockTicks()
	b.RunShell(spec, "touch ~/operator /work/operator")
	writeVersion2Record(t, "testdata/work.record", work+"/.onejob-record", jobStartedAt, jobEndedAt)
	writeVersion2Record(t, "testdata/home.record", spec.OverlayDir+"/upper/home/user/.onejob-record", jobStartedAt, jobEndedAt)
	for range 2 {
		b.RunJob(spec, `cd; [ "$(echo $(cat .npmrc settings/b))" = "image image" ]; [ ! -e login ]; [ ! -e /work/last ]; [ ! -e /work/held/job ] || touch /work/held/kept
			ls operator /work/operator /work/held/new; [ ! -e .onejob-record ]; [ ! -e /work/.onejob-record ]; touch login /work/last /work/held/job`)
	}
	b.runOnHost(work, "ls held/kept")
}

func TestCorruptLegacyRecordDeletesNothing(t *testing.T) {
	t.Parallel()
	record, err := filepath.Abs("testdata/work.record")
	fixture.Must(t, err)
	for name, script := range map[string]string{
		"version 1, empty":     ": >.onejob-clean",
		"version 1, truncated": "tar --no-recursion -cf - . | head -c 512 >.onejob-clean; touch -d 2001-01-01 .onejob-clean",
		"version 1, a hole":    "tar --no-recursion -cf .onejob-clean .; touch -d 2001-01-01 .onejob-clean",
		"version 2, truncated": "cp " + record + " .onejob-record; truncate -s -8 .onejob-record",
		"version 2, directory": "mkdir .onejob-record",
	} {
		t.Run(name, func(t *testing.T) {
			b := newTestContainer(t, sim.PlatformGitHub, ":")
			b.addVolume("/work", script+"; touch earlier")
			c := b.RunJob(b.newSpec(cleanAll, atWork), "[ -e /work/earlier ]; touch /work/new")
			c.AssertLog("ignoring the cleaning record of an earlier release", fixture.Attrs{"path": "/work"})
			b.runJob("[ -e /work/earlier ]; [ ! -e /work/new ]", cleanAll, atWork)
		})
	}
}
