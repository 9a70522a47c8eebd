package rollback

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// headerSize is one sector, so that a crash leaves either the old or the new header.
const headerSize = 512

var (
	manifestFormat = [16]byte([]byte("onejob record 3\n"))
	errCorrupt     = errors.New("the manifest is corrupt")
)

// header starts a manifest, and is rewritten in place. Its CRC-32C follows it.
type header struct {
	Format       [16]byte
	BodySize     int64
	BodyChecksum uint32
	// ContentSize is the offset of the next slot in the content file.
	ContentSize int64
	// CreatedAt is when the baseline was created, and FinishedAt when its last span or run ended.
	CreatedAt, FinishedAt int64
	Span                  span
	// IsInitialized is false until the initial scan has completed.
	IsInitialized bool
	// HasDaemon is true from the end of a before hook that left a process running until the after hook, or else the end of the run.
	HasDaemon bool
}

// manifest is an open manifest file. Its body never changes.
type manifest struct {
	header
	file *os.File
	// isInMemory is true if the file is a memfd, because the disk was full.
	isInMemory bool
}

// readManifest validates both checksums.
func readManifest(file *os.File) (*manifest, error) {
	m := &manifest{file: file}
	if err := m.readHeader(); err != nil {
		return nil, err
	}
	checksum := crc32.New(crcTable)
	if _, err := io.Copy(checksum, m.openBody()); err != nil || checksum.Sum32() != m.BodyChecksum {
		return nil, cmp.Or(err, errCorrupt)
	}
	return m, nil
}

func (m *manifest) readHeader() error {
	stored := make([]byte, headerSize)
	_, _ = m.file.ReadAt(stored, 0)                              // a short read fails the comparison
	_, _ = binary.Decode(stored, binary.LittleEndian, &m.header) // stored is long enough
	if m.Format != manifestFormat || !bytes.Equal(stored, m.encodeHeader()) {
		return errCorrupt
	}
	return nil
}

func (m *manifest) encodeHeader() []byte {
	encoded, _ := binary.Append(make([]byte, 0, headerSize), binary.LittleEndian, &m.header) // every field has a fixed size
	return binary.LittleEndian.AppendUint32(encoded, crc32.Checksum(encoded, crcTable))[:headerSize]
}

func (m *manifest) writeHeader() error {
	_, err := m.file.WriteAt(m.encodeHeader(), 0)
	return err
}

// readClock returns the time of the file system, which can be another machine's. It writes to update the ctime.
func (m *manifest) readClock() int64 {
	if m.writeHeader() == nil {
		if stat, err := statAt(int(m.file.Fd()), ""); err == nil {
			return stat.changeTime
		}
	}
	return time.Now().UnixNano()
}

func (m *manifest) openBody() io.Reader { return io.NewSectionReader(m.file, headerSize, m.BodySize) }

func (m *manifest) readEntries() *entryReader { return newEntryReader(m.openBody()) }

// writeBody calls fill to write the entries, and then writes the header, which fill can modify.
func (m *manifest) writeBody(fill func(entryWriter) error) error {
	m.BodySize, m.BodyChecksum = 0, 0
	writer := entryWriter{bufio.NewWriterSize(m, 64<<10)}
	if err := cmp.Or(fill(writer), writer.Flush()); err != nil {
		return err
	}
	if m.writeHeader() == nil {
		return nil
	}
	return cmp.Or(m.moveToMemory(), m.writeHeader())
}

// Write appends to the body. If the disk is full, it continues in memory: rolling back is what frees the space.
func (m *manifest) Write(data []byte) (int, error) {
	_, err := m.file.WriteAt(data, headerSize+m.BodySize)
	if err != nil && !m.isInMemory && m.moveToMemory() == nil {
		return m.Write(data)
	}
	m.BodySize += int64(len(data))
	m.BodyChecksum = crc32.Update(m.BodyChecksum, crcTable, data)
	return len(data), err
}

func (m *manifest) moveToMemory() error {
	file, err := createMemoryFile()
	if err != nil {
		return err
	}
	_, err = io.Copy(io.NewOffsetWriter(file, headerSize), m.openBody())
	_ = m.file.Close() // its content is no longer needed
	m.file, m.isInMemory = file, true
	return err
}

func createMemoryFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("onejob-baseline", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "onejob-baseline"), nil
}
