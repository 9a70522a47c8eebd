package sweep

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
)

// CountResults returns the number of results with the given action.
func CountResults(results []Result, action Action) (count int) {
	for _, result := range results {
		if result.Action == action {
			count++
		}
	}
	return count
}

// PrintResults writes results to w as a table, or as JSON Lines if asJSON is true.
func PrintResults(w io.Writer, results []Result, asJSON bool) error {
	buffered := bufio.NewWriter(w) // Flush returns the first write error
	if asJSON {
		encoder := json.NewEncoder(buffered)
		for _, result := range results {
			_ = encoder.Encode(result)
		}
		return buffered.Flush()
	}

	nameWidth := len("NAME")
	for _, result := range results {
		nameWidth = max(nameWidth, min(len(escapeText(result.Name)), 64))
	}
	const rowFormat = "%-10v  %-*s  %-12s  %s\n"
	_, _ = fmt.Fprintf(buffered, rowFormat, "ID", nameWidth, "NAME", "ACTION", "REASON")
	for _, result := range results {
		_, _ = fmt.Fprintf(buffered, rowFormat, result.ID, nameWidth, escapeText(result.Name), result.Action, escapeText(result.Reason))
	}
	return buffered.Flush()
}

// escapeText escapes control characters, because any user who can register an agent chooses its name.
func escapeText(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
