package supervisor

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/lifecycle"
	"onejob/supervisor/linux/privilege"
	"onejob/supervisor/logging"
)

const (
	// reportWriteTimeout is how long an unresponsive volume may delay the exit.
	reportWriteTimeout = 2 * time.Second
	// minReportWriteTimeout applies even when the grace period has expired.
	minReportWriteTimeout = 50 * time.Millisecond
)

// openReportFile opens the report file and reserves its disk space, before a job can replace it with a symlink or fill
// the disk. It returns nil if there is no such file. An error is recorded in cfg.Input.
func openReportFile(cfg *Config, agentLayout *layout.Layout) *os.File {
	const kubernetesDefaultPath = "/dev/termination-log"
	const flags = os.O_WRONLY | os.O_TRUNC | unix.O_NONBLOCK
	if cfg.Settings.ReportFile == "" {
		file, _ := os.OpenFile(kubernetesDefaultPath, flags, 0) // nil outside Kubernetes
		return file
	}
	user := new(privilege.User)
	if agentLayout != nil {
		user = agentLayout.User
	}
	file, err := user.OpenFile(cfg.Settings.ReportFile, flags|os.O_CREATE)
	if err != nil {
		cfg.Input.Errorf(cfg.Input.Source("REPORT_FILE"), "%w", err).WithHint("use a path on a writable volume")
		return nil
	}
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, 4<<10) // not every file system supports it
	return file
}

// reportPublisher writes reports to the report file and to the log.
type reportPublisher struct {
	file *os.File // nil if there is no report file
	log  logging.Log
}

// publishReport writes report to the file, calls cleanups, and logs report. The file and cleanups can block on an
// unresponsive volume, so they get at most half of the time until report.ExitDeadline.
func (p reportPublisher) publishReport(report lifecycle.Report, cleanups ...func()) {
	writeResult := make(chan error, 1)
	done := make(chan struct{})
	go func() {
		defer close(done)
		writeResult <- p.overwriteFile(append(report.EncodeJSON(), '\n'))
		for _, cleanup := range cleanups {
			cleanup()
		}
	}()
	timeout := max(min(reportWriteTimeout, time.Until(report.ExitDeadline)/2), minReportWriteTimeout)
	select {
	case <-done:
	case <-time.After(timeout):
	}
	err := errors.New("timed out: the volume is unresponsive")
	if len(writeResult) > 0 {
		err = <-writeResult
	}
	if err != nil {
		p.log.Warn("cannot write the report file", "error", err)
	}
	p.log.WriteReport(report.EncodeJSON())
}

// overwriteFile replaces the previous iteration's report with line. It truncates only after the write, to keep the
// reserved disk space. A pipe cannot seek, so it receives every report.
func (p reportPublisher) overwriteFile(line []byte) error {
	if p.file == nil {
		return nil
	}
	previousSize, _ := p.file.Seek(0, io.SeekCurrent)
	_, _ = p.file.Seek(0, io.SeekStart)
	_, err := p.file.Write(line)
	if err == nil && previousSize > int64(len(line)) {
		err = p.file.Truncate(int64(len(line)))
	}
	return err
}
