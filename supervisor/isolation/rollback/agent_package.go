package rollback

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"onejob/supervisor/container/layout"
	"onejob/supervisor/linux/fsutil"
)

// versionSuffixPattern matches the directories that a self-update creates, such as bin.2.336.0.
const versionSuffixPattern = ".[0-9]*"

// agentPackage locates the vendor's files. An update of them is kept whole: a mix of two versions does not run.
type agentPackage struct {
	agentDir string
	// dirs are the absolute paths of the executables and of the runtimes, in that order.
	dirs []string
	// isCopy is true if each start copies the package from another directory.
	isCopy bool
}

func (c *Cleaner) describePackage() agentPackage {
	agentDir := fsutil.RealPath(c.layout.AgentDir)
	return agentPackage{
		agentDir: agentDir,
		dirs:     []string{filepath.Join(agentDir, c.config.Profile.BinDir), filepath.Join(agentDir, "externals")},
		isCopy:   c.layout.FindPackageDir() != c.layout.AgentDir,
	}
}

// addRules marks the package, and adopts an update that happened during or after the last span in h.
func (p agentPackage) addRules(rules *ruleNode, h header) {
	for _, dir := range p.dirs {
		rules.add(dir, rulePackage)
		rules.addPattern(dir+versionSuffixPattern, rulePackage|ruleDownloadable)
		if p.isCopy {
			rules.add(dir, ruleExclude)
		}
	}
	// In GitHub's images, bin is ~/bin, and can hold the operator's commands. The vendor's files there have extensions.
	rules.addPattern(filepath.Join(p.dirs[0], "*.*"), ruleDownloadable)
	rules.add(p.dirs[1], ruleDownloadable)
	installedAt := p.getInstallTime()
	switch {
	case h.Span.exists() && p.isSelfUpdatedSince(h.Span.StartedAt):
		p.adoptSelfUpdate(rules)
	case installedAt > 0 && installedAt >= max(h.Span.StartedAt, h.FinishedAt):
		p.adoptInstall(rules, installedAt)
	}
}

// getInstallTime returns the start of the last install, which replaces the marker before it changes anything else.
func (p agentPackage) getInstallTime() int64 {
	return getCreationTime(filepath.Join(p.agentDir, layout.AgentMarkerFile))
}

// isSelfUpdatedSince detects the updater's last step, which replaces bin with a symlink to bin.VERSION.
func (p agentPackage) isSelfUpdatedSince(time int64) bool {
	binDir := p.dirs[0]
	isVersioned, _ := filepath.Match(filepath.Base(binDir)+versionSuffixPattern, filepath.Base(fsutil.RealPath(binDir))) // the pattern is valid
	return isVersioned && getCreationTime(binDir) >= time
}

// adoptSelfUpdate adopts the new version, and the deletion of older ones. The updater's backup of the replaced version
// is rolled back, because the job's files are in it.
func (p agentPackage) adoptSelfUpdate(rules *ruleNode) {
	for _, dir := range p.dirs {
		rules.add(dir, ruleAdopt)
		rules.addPattern(dir+versionSuffixPattern, ruleAdopt)
		versionDirs, _ := filepath.Glob(dir + versionSuffixPattern) // a malformed pattern matches nothing
		for _, versionDir := range versionDirs {
			node := rules.add(versionDir, rulePackage|ruleDownloadable)
			if versionDir == fsutil.RealPath(dir) {
				node.flags |= ruleAdopt
			}
		}
	}
	for _, name := range layout.PackageScripts {
		rules.add(filepath.Join(p.agentDir, name), ruleAdopt)
	}
}

// adoptInstall adopts what an install at installedAt replaced. It replaces each entry of p.dirs whole, and keeps the
// names that the package does not have.
func (p agentPackage) adoptInstall(rules *ruleNode, installedAt int64) {
	var paths []string
	for _, name := range layout.PackageScripts {
		paths = append(paths, filepath.Join(p.agentDir, name))
	}
	for _, dir := range p.dirs {
		if getCreationTime(dir) >= installedAt { // it has replaced a symlink to a version directory, or was missing
			rules.add(dir, ruleAdopt)
			rules.addPattern(dir+versionSuffixPattern, ruleAdopt)
		}
		entries, _ := os.ReadDir(dir) // a missing directory was not installed
		for _, entry := range entries {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	for _, path := range paths {
		if stat, err := statAt(unix.AT_FDCWD, path); err == nil && stat.birthTime >= installedAt {
			rules.add(path, ruleAdopt)
		}
	}
}

// getCreationTime returns 0 for a missing path. It also uses the mtime, because a copy-up by overlayfs resets the btime.
func getCreationTime(path string) int64 {
	stat, _ := statAt(unix.AT_FDCWD, path)
	return min(stat.birthTime, stat.modTime)
}
