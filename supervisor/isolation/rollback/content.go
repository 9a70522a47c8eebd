package rollback

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A slot starts with the CRC-32C of the content and slotMagic. Both are zero until the copy is complete.
const (
	slotHeaderSize = 8
	slotMagic      = 0x79706f63
)

var (
	crcTable       = crc32.MakeTable(crc32.Castagnoli)
	errNoCopy      = errors.New("the baseline has no copy of it")
	errCorruptCopy = errors.New("its copy in the baseline is corrupt")
	errFileChanged = errors.New("the file changed while it was copied")
)

// contentFile holds the copies of a baseline's regular files. It is sparse: a scan assigns each file a slot, and the
// slots are filled later, in any order, without a change to the manifest. One descriptor keeps all copies available if
// a job deletes the file.
type contentFile struct {
	*os.File
	buffer []byte
}

func newContentFile(file *os.File) *contentFile {
	return &contentFile{File: file, buffer: make([]byte, 256<<10)}
}

func (c *contentFile) readChecksum(e *entry) (checksum uint32, hasCopy bool) {
	var slotHeader [slotHeaderSize]byte
	_, err := c.ReadAt(slotHeader[:], e.contentOffset)
	return binary.LittleEndian.Uint32(slotHeader[:]), err == nil && binary.LittleEndian.Uint32(slotHeader[4:]) == slotMagic
}

func (c *contentFile) hasCopy(e *entry) bool {
	_, hasCopy := c.readChecksum(e)
	return hasCopy
}

func (c *contentFile) openCopy(e *entry) io.Reader {
	return io.NewSectionReader(c, e.contentOffset+slotHeaderSize, e.size)
}

// verifyCopy fails unless the slot of e holds a complete copy with the right checksum.
func (c *contentFile) verifyCopy(e *entry) error {
	expected, hasCopy := c.readChecksum(e)
	if !hasCopy {
		return errNoCopy
	}
	checksum := crc32.New(crcTable)
	if size, err := io.CopyBuffer(checksum, c.openCopy(e), c.buffer); err != nil || size != e.size || checksum.Sum32() != expected {
		return errors.Join(errCorruptCopy, err)
	}
	return nil
}

// isEqualToFile compares the copy of e with the file e.name in the cursor's directory, which has the same size.
func (c *contentFile) isEqualToFile(e *entry, dir *cursor) bool {
	file, err := dir.openFile(e.name, unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	stored, chunkSize := c.openCopy(e), int64(len(c.buffer)/2)
	for remaining := e.size; remaining > 0; remaining -= chunkSize {
		size := min(remaining, chunkSize)
		expected, actual := c.buffer[:size], c.buffer[size:2*size]
		_, copyErr := io.ReadFull(stored, expected)
		_, fileErr := io.ReadFull(file, actual)
		if copyErr != nil || fileErr != nil || !bytes.Equal(expected, actual) {
			return false
		}
	}
	return true
}

// saveCopy fills the slot of e from source. It returns errFileChanged unless isUnchanged accepts the state of source
// after the copy.
func (c *contentFile) saveCopy(ctx context.Context, e *entry, source *os.File, isUnchanged func(fileStat) bool) error {
	var checksum uint32
	for copied := int64(0); copied < e.size; {
		chunk := c.buffer[:min(e.size-copied, int64(len(c.buffer)))]
		if _, err := io.ReadFull(source, chunk); err != nil || ctx.Err() != nil {
			return errFileChanged
		}
		if _, err := c.WriteAt(chunk, e.contentOffset+slotHeaderSize+copied); err != nil {
			return err
		}
		checksum = crc32.Update(checksum, crcTable, chunk)
		copied += int64(len(chunk))
	}
	if current, err := statAt(int(source.Fd()), ""); err != nil || !isUnchanged(current) {
		return errFileChanged
	}
	_, err := c.WriteAt(binary.LittleEndian.AppendUint64(nil, slotMagic<<32|uint64(checksum)), e.contentOffset)
	return err
}

// measureSpace returns the bytes that the file occupies, and the bytes that are free on its file system.
func (c *contentFile) measureSpace() (usedBytes, freeBytes int64) {
	var stat unix.Stat_t
	var volume unix.Statfs_t
	err := errors.Join(unix.Fstat(int(c.Fd()), &stat), unix.Fstatfs(int(c.Fd()), &volume))
	if err != nil || volume.Blocks == 0 {
		return stat.Blocks * 512, 1 << 60 // the file system reports no size
	}
	return stat.Blocks * 512, int64(volume.Bavail) * volume.Bsize
}

// copySparseFile copies the data of source to the same offsets in target, and skips the holes.
func copySparseFile(target, source *os.File) error {
	for end := int64(0); ; {
		start, err := source.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			end, err = source.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(target, start), io.NewSectionReader(source, start, end-start))
		}
		if err != nil {
			return err
		}
	}
}
