package embeddedetcd

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// A backup is a zip of these, and of the shared keys under pki/.
const (
	formatEntry   = "format"
	snapshotEntry = "snapshot.db"
	// historyEntry is there only if the data directory has one.
	historyEntry = "history.db"
)

// History is the data directory's other database, which follows etcd.
type History interface {
	// CopyTo fills an empty file with a copy that reaches at least to a revision.
	CopyTo(ctx context.Context, file string, revision int64) error
	// Resume fits a copy to a snapshot that ended at one revision, and whose etcd goes on from another.
	Resume(ctx context.Context, ended, goesOn int64) error
}

// HistoryAt returns the History in a file.
type HistoryAt func(file string) History

// Backup writes a consistent snapshot of a running embedded etcd, and the keys, to a new file.
func Backup(ctx context.Context, dir datadir.Dir, keys pki.Shared, history HistoryAt, file string) error {
	if _, err := os.Lstat(file); err == nil {
		return fmt.Errorf("%s exists already", file)
	}
	if state, _ := dir.State(); state == datadir.OutsideEtcd { // In doubt, the socket decides.
		return fmt.Errorf("the data of %s is in an outside etcd: back that up with `etcdctl snapshot save`", dir)
	}
	socket, err := filepath.EvalSymlinks(dir.Socket())
	if err == nil {
		err = dialOnce(socket)
	}
	if err != nil {
		return fmt.Errorf("no server with embedded etcd is running in %s (a stopped one can be backed up by copying the directory): %w", dir, err)
	}
	client, err := etcdclient.New(storagebackend.TransportConfig{ServerList: []string{"unix://" + socket}})
	if err != nil {
		return err
	}
	defer client.Close()
	database, err := client.Snapshot(ctx)
	if err != nil {
		return err
	}
	defer database.Close()

	return datadir.WriteWhole(file, func(out io.Writer) error {
		archive := zip.NewWriter(out)
		if err := writeArchive(archive, dir, keys, database); err != nil {
			return err
		}
		if _, err := os.Stat(dir.History()); errors.Is(err, fs.ErrNotExist) {
			return archive.Close()
		}
		// After the snapshot, so that it has every change which that has.
		now, err := client.KV.Get(ctx, "/", clientv3.WithCountOnly())
		if err != nil {
			return err
		}
		return errors.Join(addHistory(ctx, archive, history(dir.History()), now.Header.Revision, filepath.Dir(file)), archive.Close())
	})
}

// addHistory leaves out one that cannot be read, which must not cost the data its backup.
func addHistory(ctx context.Context, archive *zip.Writer, history History, revision int64, folder string) error {
	scratch, err := os.CreateTemp(folder, datadir.PendingPattern)
	if err != nil {
		return err
	}
	defer os.Remove(scratch.Name())
	defer scratch.Close()
	if err := history.CopyTo(ctx, scratch.Name(), revision); err != nil {
		klog.FromContext(ctx).Error(err, "This backup lacks the tenants' history")
		return ctx.Err()
	}
	entry, err := archive.Create(historyEntry)
	if err == nil {
		_, err = io.Copy(entry, scratch)
	}
	return err
}

// OriginOf is what a directory's backups say of where they came from, in the zip's comment. It is empty if that is not known.
// It has the path too, so that a trial restore is not taken for the server that it was copied from.
func OriginOf(dir datadir.Dir) (string, error) {
	installation, err := dir.Installation()
	if installation == "" {
		return "", err
	}
	return fmt.Sprintf("tenantplane %s in %s", installation, dir), nil
}

func dialOnce(socket string) error {
	connection, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	return connection.Close()
}

func writeArchive(archive *zip.Writer, dir datadir.Dir, keys pki.Shared, database io.Reader) error {
	origin, err := OriginOf(dir)
	if err := cmp.Or(err, archive.SetComment(origin)); err != nil {
		return err
	}
	add := func(name string, content io.Reader) error {
		entry, err := archive.Create(name)
		if err == nil {
			_, err = io.Copy(entry, content)
		}
		return err
	}
	// The format is the running server's, which may be another version than this command.
	files := map[string]string{formatEntry: dir.FormatFile()}
	for _, file := range keys.Files() {
		files[keyEntry(file)] = file
	}
	for name, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := add(name, bytes.NewReader(content)); err != nil {
			return err
		}
	}
	return add(snapshotEntry, database)
}

func keyEntry(file string) string { return path.Join("pki", filepath.Base(file)) }

// Archive is a backup that has been checked from end to end.
type Archive struct {
	*zip.ReadCloser
	format []byte
	// DatabaseBytes is the size of etcd's database.
	DatabaseBytes int64
}

// OpenArchive reads all of a backup, and refuses one that could not be restored. The caller closes it.
func OpenArchive(file string) (*Archive, error) {
	reader, err := zip.OpenReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s is not a whole backup: %w", file, err)
	}
	archive := &Archive{ReadCloser: reader}
	if err := archive.check(); err != nil {
		return nil, errors.Join(fmt.Errorf("backup %s: %w", file, err), reader.Close())
	}
	return archive, nil
}

func (a *Archive) check() (err error) {
	a.format, err = fs.ReadFile(a, formatEntry)
	if err != nil {
		return err
	}
	if err := datadir.CheckFormat(string(a.format)); err != nil {
		return err
	}
	for _, file := range pki.Shared("").Files() {
		content, err := fs.ReadFile(a, keyEntry(file))
		if err == nil {
			_, err = keyutil.ParsePublicKeysPEM(content) // It takes certificates and private keys too.
		}
		if err != nil {
			return fmt.Errorf("%s: %w", keyEntry(file), err)
		}
	}
	if err := a.checkDatabase(); err != nil {
		return fmt.Errorf("%s: %w", snapshotEntry, err)
	}
	if err := copyEntry(a, historyEntry, io.Discard); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", historyEntry, err)
	}
	return nil
}

// checkDatabase compares the hash that etcd ends a snapshot with.
func (a *Archive) checkDatabase() error {
	database, err := a.Open(snapshotEntry)
	if err != nil {
		return err
	}
	defer database.Close()
	info, err := database.Stat()
	if err != nil {
		return err
	}
	a.DatabaseBytes = info.Size() - sha256.Size
	hash := sha256.New()
	if _, err := io.CopyN(hash, database, a.DatabaseBytes); err != nil {
		return err
	}
	recorded, err := io.ReadAll(database)
	if err == nil && (a.DatabaseBytes <= 0 || !bytes.Equal(recorded, hash.Sum(nil))) {
		return errors.New("it does not match its checksum")
	}
	return err
}

// copyEntry also checks the zip's own checksum.
func copyEntry(archive fs.FS, name string, out io.Writer) error {
	entry, err := archive.Open(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, entry)
	return errors.Join(err, entry.Close())
}
