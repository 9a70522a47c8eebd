package deploy

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

// node is a part of a YAML or JSON document. A path that does not exist gives an empty node.
type node struct{ value any }

type object = map[string]any

func parse(t *testing.T, text string) (documents []node) {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var value any
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return documents
		}
		must(t, err)
		documents = append(documents, node{value})
	}
}

func example(t *testing.T, name string) []node {
	t.Helper()
	return parse(t, read(t, examples+"/"+name))
}

func (n node) at(path string) node {
	for key := range strings.SplitSeq(path, ".") {
		if index, err := strconv.Atoi(key); err == nil && index < len(n.list()) {
			n = n.list()[index]
			continue
		}
		fields, _ := n.value.(object)
		n = node{fields[key]}
	}
	return n
}

func (n node) list() (items []node) {
	values, _ := n.value.([]any)
	for _, value := range values {
		items = append(items, node{value})
	}
	return items
}

func (n node) String() string {
	if n.value == nil {
		return ""
	}
	return fmt.Sprint(n.value)
}

// duration reads a bare number as seconds, as onejob and the platforms do.
func (n node) duration(t *testing.T) time.Duration {
	t.Helper()
	if seconds, err := strconv.Atoi(n.String()); err == nil {
		return time.Duration(seconds) * time.Second
	}
	duration, err := time.ParseDuration(n.String())
	must(t, err)
	return duration
}

// named gives the first item with that name.
func named(items []node, name string) node {
	for _, item := range items {
		if item.at("name").String() == name {
			return item
		}
	}
	return node{}
}

// setting gives a variable from a container's env list.
func setting(container node, name string) node {
	return named(container.at("env").list(), name).at("value")
}

func wantSame(t *testing.T, what string, got, want node) {
	t.Helper()
	if got.String() == "" || got.String() != want.String() {
		t.Errorf("%s is %q, want %q", what, got, want)
	}
}

func wantStopBudget(t *testing.T, who string, budget, grace node) {
	t.Helper()
	if strings.Contains(who, "sweep") && budget.value == nil {
		return // it stops within seconds, and reads no budget
	}
	if budget.value == nil || grace.value == nil || budget.duration(t) != grace.duration(t) {
		t.Errorf("%s: ONEJOB_STOP_TIMEOUT is %q, but the grace period is %q", who, budget, grace)
	}
}
