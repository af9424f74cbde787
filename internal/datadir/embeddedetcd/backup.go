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

	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/util/keyutil"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// A backup is a zip of these, and of the shared keys under pki/.
const (
	formatEntry   = "format"
	snapshotEntry = "snapshot.db"
)

// Backup writes a consistent snapshot of a running embedded etcd, and the keys, to a new file.
func Backup(ctx context.Context, dir datadir.Dir, keys pki.Shared, file string) error {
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

	return datadir.WriteWhole(file, func(out io.Writer) error { return writeArchive(out, dir, keys, database) })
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

func writeArchive(out io.Writer, dir datadir.Dir, keys pki.Shared, database io.Reader) error {
	archive := zip.NewWriter(out)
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
	return errors.Join(add(snapshotEntry, database), archive.Close())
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
