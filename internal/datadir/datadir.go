// Package datadir owns the directory in which a server keeps its keys and its embedded etcd.
package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// Format is the version of the directory's layout, and of the keys and values in etcd.
const Format = 3

const lockFile = "lock"

// Dir is a data directory's absolute path.
type Dir string

// FormatFile records the directory's format.
func (d Dir) FormatFile() string { return d.Join("format") }

// PKI is the default home of the keys that replicas share.
func (d Dir) PKI() string { return d.Join("pki") }

// Certs holds the certificates that the server issues for itself, and can issue again.
func (d Dir) Certs() string { return d.Join("certs") }

// Etcd is embedded etcd's own directory.
func (d Dir) Etcd() string { return d.Join("etcd") }

// History is the database of tenants' history, unless that is kept elsewhere.
func (d Dir) History() string { return d.Join("history.db") }

// Socket is, or links to, embedded etcd's socket.
func (d Dir) Socket() string { return d.Join("etcd.sock") }

// Join returns a path inside the directory.
func (d Dir) Join(elements ...string) string {
	return filepath.Join(string(d), filepath.Join(elements...))
}

// Open creates the directory if need be, and locks it until release is called or the process ends.
func Open(path string) (dir Dir, release func() error, err error) {
	path, err = filepath.Abs(path)
	if err != nil {
		return "", nil, err
	}
	dir = Dir(path)
	// First of all, so that a newer directory is left untouched.
	recorded, err := os.ReadFile(dir.FormatFile())
	if err == nil {
		err = CheckFormat(string(recorded))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", nil, fmt.Errorf("data directory %s: %w", dir, err)
	}
	if err := makePrivate(path, recorded != nil); err != nil {
		return "", nil, err
	}
	lock, err := fileutil.TryLockFile(dir.Join(lockFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return "", nil, fmt.Errorf("data directory %s is in use by another process: stop that one, or choose another --data-dir", dir)
	}
	if err != nil {
		return "", nil, err
	}
	if recorded == nil {
		err = dir.recordNew()
	}
	return dir, lock.Close, err
}

// recordNew writes the state first. With only a format and keys, a directory looks like one that has lost its data.
func (d Dir) recordNew() error {
	state, err := d.State()
	if err == nil && state == NoEtcd {
		err = d.SetState(NoEtcd)
	}
	if err != nil {
		return err
	}
	return d.RecordFormat()
}

// RecordFormat keeps earlier releases out of the directory. Every earlier format opens unchanged.
func (d Dir) RecordFormat() error {
	return WriteFile(d.FormatFile(), []byte(strconv.Itoa(Format)+"\n"))
}

// makePrivate changes no directory that holds other things, such as a home directory.
func makePrivate(path string, ours bool) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm()&0o077 == 0 {
		return err
	}
	entries, err := Contents(path)
	if err != nil {
		return err
	}
	if !ours && len(entries) > 0 {
		return fmt.Errorf("%s holds other files, and other users can open it: give --data-dir a directory of its own, or chmod 700 this one", path)
	}
	return os.Chmod(path, 0o700)
}

// Contents lists a directory, less the lost+found that a new volume comes with, and what a killed WriteWhole has left.
func Contents(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		isPending, _ := filepath.Match(PendingPattern, entry.Name()) // The pattern is well formed.
		return isPending || entry.Name() == "lost+found"
	}), err
}

// CheckFormat refuses data that this version cannot read.
func CheckFormat(recorded string) error {
	format, err := strconv.Atoi(strings.TrimSpace(recorded))
	switch {
	case err != nil || format < 1:
		return fmt.Errorf("its format is recorded as %.20q, which is no version", recorded)
	case format > Format:
		return fmt.Errorf("it has format %d, and this version reads up to %d: run a newer version", format, Format)
	}
	return nil
}

// WriteFile replaces a private file in one step, so that neither a reader nor a crash finds half of it.
// A file that has this content already is left alone, so a start needs no room on the disk.
func WriteFile(path string, content []byte) error {
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, content) {
		return nil
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return WriteWhole(path, func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	})
}

// PendingPattern matches the files that WriteWhole leaves behind if the process is killed.
const PendingPattern = ".pending-*"

// WriteWhole gives a private file its name only once all of it is on the disk.
func WriteWhole(path string, write func(io.Writer) error) error {
	pending, err := os.CreateTemp(filepath.Dir(path), PendingPattern)
	if err != nil {
		return err
	}
	if err := errors.Join(write(pending), pending.Sync(), pending.Close()); err != nil {
		return errors.Join(err, os.Remove(pending.Name()))
	}
	if err := os.Rename(pending.Name(), path); err != nil {
		return errors.Join(err, os.Remove(pending.Name()))
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
