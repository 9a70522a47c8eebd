package rollback

import (
	"path/filepath"
	"strings"
)

// The bits of rule.flags. They apply to a path and to everything under it.
const (
	// ruleExclude takes the path out of scope.
	ruleExclude = 1 << iota
	// ruleAdopt keeps the path's current state, even if a span changed it.
	ruleAdopt
	// rulePackage marks a part of the agent's package, which a reinstall can replace.
	rulePackage
	// ruleDownloadable marks a large part of that package, which a background copy skips.
	ruleDownloadable
	// ruleLog marks a log of the agent, which is dirty regardless of when it was created.
	ruleLog
)

// ruleNode is a trie of path components, so that finding an entry's rule takes constant time at any depth.
type ruleNode struct {
	flags    int
	children map[string]*ruleNode
	// patterns are matched against the names that children does not contain.
	patterns map[string]int
}

// add sets flags for an absolute path, and returns its node.
func (n *ruleNode) add(path string, flags int) *ruleNode {
	for name := range strings.FieldsFuncSeq(path, isSeparator) {
		if n.children == nil {
			n.children = map[string]*ruleNode{}
		}
		if n.children[name] == nil {
			n.children[name] = &ruleNode{}
		}
		n = n.children[name]
	}
	n.flags |= flags
	return n
}

// addPattern sets flags for the paths that match pattern, which can have wildcards in its last component.
func (n *ruleNode) addPattern(pattern string, flags int) {
	parent := n.add(filepath.Dir(pattern), 0)
	if parent.patterns == nil {
		parent.patterns = map[string]int{}
	}
	parent.patterns[filepath.Base(pattern)] |= flags
}

func isSeparator(r rune) bool { return r == '/' }

// rule is what applies to one path.
type rule struct {
	flags int
	// node is nil if no path at or under this one has a rule of its own.
	node *ruleNode
}

func (r rule) hasFlag(flags int) bool { return r.flags&flags != 0 }

// lookUp returns the rule for a path relative to r.
func (r rule) lookUp(path string) rule {
	for name := range strings.FieldsFuncSeq(path, isSeparator) {
		parent := r.node
		if parent == nil {
			break
		}
		r.node = parent.children[name]
		if r.node != nil {
			r.flags |= r.node.flags
			continue
		}
		for pattern, flags := range parent.patterns {
			if isMatch, _ := filepath.Match(pattern, name); isMatch { // a malformed pattern matches nothing
				r.flags |= flags
			}
		}
	}
	return r
}
