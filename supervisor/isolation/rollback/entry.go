package rollback

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"strings"
)

// The bits of entry.flags. They are stored in manifests.
const (
	// flagDirty marks a path that a span changed, and that restore reverts.
	flagDirty = 1 << iota
	// flagAbsent marks a path at which the baseline has no file.
	flagAbsent
	// flagModTimeDirty marks a directory of which a span changed only the mtime.
	flagModTimeDirty
	// flagUnlisted marks a directory that our user cannot list.
	flagUnlisted
	// flagExcluded marks a path that was out of scope at the last scan.
	flagExcluded
	// flagPreexisting marks a name that a workspace volume had before the first job. It stays out of scope.
	flagPreexisting
)

// lengthSize is the size of the prefix of an encoded entry.
const lengthSize = 2

// entry is one path of a manifest, with the attributes that it has in the baseline. A manifest lists entries in
// depth-first order, sorted by name, so a scan merges it with the directories and holds neither in memory.
type entry struct {
	// name is an absolute path at depth 0, and a base name below that.
	name, symlinkTarget string
	depth, flags        int64
	attributes
	// contentOffset is the position of a regular file's slot in the content file.
	contentOffset int64
}

func (e *entry) hasFlag(flags int64) bool { return e.flags&flags != 0 }

// needsContent reports whether restoring the entry takes a copy of its content.
func (e *entry) needsContent() bool { return e.isRegular() && e.size > 0 }

// numbers returns the numeric fields in their stored order.
func (e *entry) numbers() [10]*int64 {
	return [...]*int64{&e.depth, &e.flags, &e.mode, &e.uid, &e.gid, &e.size, &e.modTime, &e.changeTime, &e.inode, &e.contentOffset}
}

// entryWriter encodes entries. Its errors are reported by Flush.
type entryWriter struct{ *bufio.Writer }

// writeEntry writes a 16-bit length, the numbers as varints, the name, a zero byte and the symlink's target.
func (w entryWriter) writeEntry(e *entry) {
	encoded := append(w.AvailableBuffer(), 0, 0)
	for _, number := range e.numbers() {
		encoded = binary.AppendVarint(encoded, *number)
	}
	encoded = append(append(encoded, e.name...), 0)
	encoded = append(encoded, e.symlinkTarget...)
	binary.LittleEndian.PutUint16(encoded, uint16(len(encoded))) // each of the two strings is at most PATH_MAX
	_, _ = w.Write(encoded)                                      // Flush returns the error
}

// decodeEntry returns nil if encoded is malformed, or if the name would lead out of its directory.
func decodeEntry(encoded []byte) *entry {
	e := new(entry)
	for _, number := range e.numbers() {
		value, size := binary.Varint(encoded)
		if size <= 0 {
			return nil
		}
		*number, encoded = value, encoded[size:]
	}
	e.name, e.symlinkTarget, _ = strings.Cut(string(encoded), "\x00")
	if e.depth > 0 && (e.name == ".." || strings.Contains(e.name, "/")) {
		return nil
	}
	return e
}

// entryReader decodes entries, with one entry of lookahead.
type entryReader struct {
	source *bufio.Reader
	// next is nil at the end of the manifest, and after an error.
	next *entry
	err  error
}

func newEntryReader(source io.Reader) *entryReader {
	r := &entryReader{source: bufio.NewReaderSize(source, 64<<10)}
	r.advance()
	return r
}

// advance returns the lookahead entry, and decodes the one after it.
func (r *entryReader) advance() *entry {
	current := r.next
	r.next = nil
	prefix, err := r.source.Peek(lengthSize)
	if errors.Is(err, io.EOF) {
		return current
	}
	if err == nil {
		encoded, _ := r.source.Peek(max(int(binary.LittleEndian.Uint16(prefix)), lengthSize)) // a short entry is malformed
		r.next = decodeEntry(encoded[lengthSize:])
		_, _ = r.source.Discard(len(encoded)) // they are buffered
	}
	if r.next == nil {
		r.err = cmp.Or(err, errCorrupt)
	}
	return current
}

// peek returns the next entry at depth in the current directory, or nil. It skips deeper entries.
func (r *entryReader) peek(depth int64) *entry {
	for r.next != nil && r.next.depth > depth {
		r.advance()
	}
	if r.next == nil || r.next.depth < depth {
		return nil
	}
	return r.next
}

// readSiblings yields the remaining entries at depth in the current directory.
func (r *entryReader) readSiblings(depth int64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for r.peek(depth) != nil && yield(r.advance()) {
		}
	}
}
