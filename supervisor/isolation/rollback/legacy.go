package rollback

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// Earlier releases kept one record for each directory: in that directory, or in legacyStoreDir if onejob was root.
// Version 1 is a tar archive, in which a FIFO stands for a preexisting name. Version 2 is a legacyHeader, a tar archive
// of some files, and 8 bytes for each name.
const (
	version1Name   = ".onejob-clean"
	version2Name   = ".onejob-record"
	legacyStoreDir = systemStoreDir + "/clean"
	// The low 16 bits of a name's hash are flags, of which this is the only one that is still used.
	legacyFlagPreexisting = 1 << 3
)

var errCorruptRecord = errors.New("the record is corrupt")

type legacyHeader struct {
	Format            [16]byte
	Checksum          uint32
	NameCount         int64
	CleanedAt         int64
	Spans             [2]struct{ From, To int64 }
	IsOpen, IsUndoing bool
}

// legacyRecord is a record of version 1 or 2.
type legacyRecord struct {
	legacyHeader
	file    *os.File
	archive *io.SectionReader
	// nameHashes is sorted.
	nameHashes []uint64
	// isUntrusted is true if a job could have written the archive, which root must then not extract.
	isUntrusted bool
}

// openLegacyRecord returns fs.ErrNotExist if dir has no record.
func openLegacyRecord(dir string) (*legacyRecord, error) {
	storePrefix := filepath.Join(legacyStoreDir, fmt.Sprintf("%.8x", sha256.Sum256([]byte(dir))))
	for _, path := range []string{storePrefix + version2Name, filepath.Join(dir, version2Name), storePrefix + ".tar", filepath.Join(dir, version1Name)} {
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		file, isUntrusted, err := openOwnedFile(path)
		if err != nil {
			return nil, err
		}
		r := &legacyRecord{file: file, isUntrusted: isUntrusted}
		stat, _ := statAt(int(file.Fd()), "") // a zero size is corrupt
		if filepath.Ext(path) == version2Name {
			err = r.readVersion2(stat.size)
		} else {
			err = r.readVersion1(stat)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
		}
		return r, nil
	}
	return nil, fs.ErrNotExist
}

func (r *legacyRecord) readVersion2(size int64) error {
	bodyOffset := int64(binary.Size(r.legacyHeader))
	err := binary.Read(r.file, binary.LittleEndian, &r.legacyHeader)
	if err != nil || string(r.Format[:]) != "onejob record 2\n" || r.NameCount < 0 || r.NameCount > (size-bodyOffset)/8 {
		return errCorruptRecord
	}
	checksum := crc32.NewIEEE()
	if _, err := io.Copy(checksum, r.file); err != nil || checksum.Sum32() != r.Checksum {
		return cmp.Or(err, errCorruptRecord)
	}
	namesOffset := size - 8*r.NameCount
	r.archive, r.nameHashes = io.NewSectionReader(r.file, bodyOffset, namesOffset-bodyOffset), make([]uint64, r.NameCount)
	for i := range r.Spans {
		if r.IsOpen && r.Spans[i].To == max(r.Spans[0].To, r.Spans[1].To) {
			r.Spans[i].To += int64(heartbeatGrace)
		}
	}
	return binary.Read(io.NewSectionReader(r.file, namesOffset, 8*r.NameCount), binary.LittleEndian, r.nameHashes)
}

// readVersion1 attributes every change since the archive was written to a job, as that release did.
func (r *legacyRecord) readVersion1(stat fileStat) error {
	r.Spans[0].From, r.Spans[0].To = stat.modTime+1, math.MaxInt64
	r.archive = io.NewSectionReader(r.file, 0, stat.size)
	err := r.forEachCopy(func(copied *tar.Header, _ io.Reader) error {
		hash := hashLegacyName(copied.Name)
		if copied.Typeflag == tar.TypeFifo {
			hash |= legacyFlagPreexisting
		}
		r.nameHashes = append(r.nameHashes, hash)
		return nil
	})
	slices.Sort(r.nameHashes)
	// A complete archive ends with two zero blocks. A hole of zeros would read as an earlier end.
	end, _ := r.archive.Seek(0, io.SeekCurrent)
	var trailer [1024]byte
	_, trailerErr := r.file.ReadAt(trailer[:], end-1024)
	if hasRoot, _ := r.lookUpName("."); err != nil || trailerErr != nil || end != stat.size || trailer != [1024]byte{} || !hasRoot {
		return errCorruptRecord
	}
	return nil
}

func hashLegacyName(name string) uint64 {
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, name) // it cannot fail
	return hash.Sum64() << 16
}

// lookUpName takes a path relative to the record's directory.
func (r *legacyRecord) lookUpName(name string) (isListed, isPreexisting bool) {
	hash := hashLegacyName(name)
	index, _ := slices.BinarySearch(r.nameHashes, hash)
	isListed = index < len(r.nameHashes) && r.nameHashes[index]&^0xffff == hash
	return isListed, isListed && r.nameHashes[index]&legacyFlagPreexisting != 0
}

func (r *legacyRecord) includesTime(time int64) bool {
	return slices.ContainsFunc(r.Spans[:], func(s struct{ From, To int64 }) bool { return s.From > 0 && s.From <= time && time <= s.To })
}

func (r *legacyRecord) forEachCopy(visit func(*tar.Header, io.Reader) error) error {
	_, err := r.archive.Seek(0, io.SeekStart)
	for archive := tar.NewReader(r.archive); err == nil; {
		var copied *tar.Header
		if copied, err = archive.Next(); errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(copied, archive)
		}
	}
	return err
}

// applyLegacyRecord undoes the last job of an earlier release in dir, as far as its record allows, and reports whether
// dir has a valid record. A corrupt record deletes nothing.
func (c *Cleaner) applyLegacyRecord(ctx context.Context, b *baseline, dir string) (isApplied bool, err error) {
	record, err := openLegacyRecord(dir)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			c.config.Log.Warn("ignoring the cleaning record of an earlier release", "path", dir, "error", err, "hint", "remove the last job's files yourself")
		}
		return false, nil
	}
	defer func() { _ = record.file.Close() }()
	rules, err := b.buildRules(b)
	if err != nil {
		return false, err
	}
	if b.kind != containerStorage {
		b.isPreexisting = func(name string) bool {
			_, isPreexisting := record.lookUpName(name)
			return isPreexisting
		}
	}
	b.legacyRecordPaths = append(b.legacyRecordPaths, record.file.Name())
	return true, record.undo(ctx, dir, rules, b.isShared)
}
