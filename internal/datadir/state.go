package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// State says what a directory should hold of embedded etcd. Without it, a directory that had lost its data would look like a new one.
type State string

// The states. Release 1 recorded none, and ignores the file.
const (
	// NoEtcd is new.
	NoEtcd State = "none"
	// OutsideEtcd has been used with an outside etcd, or has moved its data to one.
	OutsideEtcd State = "outside"
	// Creating has begun to make embedded etcd, and has never served from it.
	Creating State = "creating"
	// Restoring is being unpacked from a backup, or was when that was interrupted.
	Restoring State = "restoring"
	// HasEtcd holds data.
	HasEtcd State = "embedded"
	// Unknown was used by release 1, and has no embedded etcd. It either used an outside one, or has lost its own.
	Unknown State = "unknown"
)

// UnpackedSnapshot is where a restore keeps a backup's database while it works.
func (d Dir) UnpackedSnapshot() string { return d.Join("snapshot.db") }

func (d Dir) stateFile() string { return d.Join("etcd-state") }

// SetState records the state.
func (d Dir) SetState(state State) error { return WriteFile(d.stateFile(), []byte(state+"\n")) }

// State returns what is recorded or, for a directory of release 1's, what its files suggest.
func (d Dir) State() (State, error) {
	recorded, err := os.ReadFile(d.stateFile())
	state := State(strings.TrimSpace(string(recorded)))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return d.guessState(), nil
	case err != nil:
		return "", err
	case state == NoEtcd && exists(d.etcdMember()):
		return HasEtcd, nil // Release 1 has run here since.
	case state == NoEtcd && d.isFormat1() && exists(d.Certs()):
		return OutsideEtcd, nil // Release 2 had no state of its own for this.
	case state == NoEtcd, state == OutsideEtcd, state == Creating, state == Restoring, state == HasEtcd:
		return state, nil
	default:
		return d.guessState(), nil
	}
}

func (d Dir) isFormat1() bool {
	recorded, _ := readLine(d.FormatFile()) // Open has read it.
	return recorded == "1"
}

func (d Dir) guessState() State {
	switch {
	case exists(d.UnpackedSnapshot()) && exists(d.FormatFile()) && !exists(d.Certs()):
		return Restoring
	case exists(d.etcdMember()):
		return HasEtcd
	case exists(d.Certs()), exists(d.FormatFile()) && exists(d.PKI()):
		return Unknown
	default:
		return NoEtcd
	}
}

// etcdMember is etcd's own doing, where the folder above it may be an empty volume.
func (d Dir) etcdMember() string { return filepath.Join(d.Etcd(), "member") }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// CheckEtcd names what embedded etcd has lost, if it can tell. etcd itself would start empty, or hang.
func (d Dir) CheckEtcd() error {
	for _, needed := range []struct{ what, folder, pattern string }{
		{what: "data", folder: "", pattern: "member"},
		{what: "database", folder: "member/snap", pattern: "db"},
		{what: "write-ahead log", folder: "member/wal", pattern: "*.wal"},
	} {
		if !d.hasInEtcd(needed.folder, needed.pattern) {
			return fmt.Errorf("embedded etcd's %s is missing or empty (%s)", needed.what, filepath.Join(d.Etcd(), needed.folder, needed.pattern))
		}
	}
	return nil
}

func (d Dir) hasInEtcd(folder, pattern string) bool {
	inside := os.DirFS(filepath.Join(d.Etcd(), folder))
	names, _ := fs.Glob(inside, pattern) // The patterns are well formed.
	for _, name := range names {
		if info, err := fs.Stat(inside, name); err == nil && (info.IsDir() || info.Size() > 0) {
			return true
		}
	}
	return false
}

// Advice ends the message of a directory that cannot be started.
const Advice = "put the files back, or restore a backup into a new directory with `apiserver restore`; to start empty on purpose, choose another --data-dir"

// CheckWhole refuses a directory that the server cannot safely start in. It reports whether embedded etcd has data there.
func (d Dir) CheckWhole(embedded bool) (hasData bool, _ error) {
	state, err := d.State()
	switch {
	case err != nil:
		return false, err
	case state == Restoring:
		return false, fmt.Errorf("data directory %s is from a restore that did not finish: run `apiserver restore` again", d)
	case !embedded && state == HasEtcd && exists(d.etcdMember()):
		return false, fmt.Errorf("data directory %s holds embedded etcd's data, which --etcd-servers would leave behind: "+
			"move it with `apiserver storage move`; to use that etcd without it, take %s out of the directory", d, d.Etcd())
	case embedded && state == OutsideEtcd:
		return false, fmt.Errorf("data directory %s is for an outside etcd: give --etcd-servers again; to start empty on purpose, choose another --data-dir", d)
	case !embedded, state == NoEtcd, state == Creating:
		return false, nil
	}
	if err := d.CheckEtcd(); err != nil {
		if state == Unknown {
			return false, fmt.Errorf("data directory %s has been used, but %w: if it was used with --etcd-servers, give that flag again; otherwise %s", d, err, Advice)
		}
		return false, fmt.Errorf("data directory %s has been used, but %w: %s", d, err, Advice)
	}
	return true, nil
}

// OpenToRestore is Open for a directory that is empty, or is being restored already. It records that before anything else.
func OpenToRestore(path string) (dir Dir, release func() error, err error) {
	if err := makePrivate(path, true); err != nil {
		return "", nil, err
	}
	if err := Dir(path).SetState(Restoring); err != nil {
		return "", nil, err
	}
	return Open(path)
}

// ClearEtcd removes embedded etcd's files.
func (d Dir) ClearEtcd() error { return os.RemoveAll(d.etcdMember()) }

// ClearHistory removes history's database, with its log.
func (d Dir) ClearHistory() error {
	return errors.Join(os.RemoveAll(d.History()), os.RemoveAll(d.History()+"-wal"), os.RemoveAll(d.History()+"-shm"))
}

// UndoRestore removes what a restore makes, and nothing else. The state goes last, so that it speaks for whatever is left.
func (d Dir) UndoRestore(keepState bool) error {
	err := d.ClearHistory()
	for _, path := range []string{d.Etcd(), d.PKI(), d.UnpackedSnapshot(), d.FormatFile(), d.Join(lockFile)} {
		err = errors.Join(err, os.RemoveAll(path))
	}
	if err != nil || keepState {
		return err
	}
	return os.Remove(d.stateFile())
}
