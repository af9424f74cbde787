package embeddedetcd

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// A backup is a zip of these, and of the shared keys under pki/.
const (
	formatEntry   = "format"
	snapshotEntry = "snapshot.db"
)

// revisionBump puts a restored server's revisions past any that a client saw before,
// so that an old watch is told to relist rather than left to miss changes.
const revisionBump = 1_000_000_000

// Backup writes a consistent snapshot of a running embedded etcd, and the keys, to a new file.
func Backup(ctx context.Context, dir datadir.Dir, keys pki.Shared, file string) (err error) {
	if _, err := os.Lstat(file); err == nil {
		return fmt.Errorf("%s exists already", file)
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

	pending, err := os.CreateTemp(filepath.Dir(file), ".backup-*")
	if err != nil {
		return err
	}
	if err := errors.Join(writeArchive(pending, dir, keys, database), pending.Sync(), pending.Close()); err != nil {
		return errors.Join(err, os.Remove(pending.Name()))
	}
	return os.Rename(pending.Name(), file)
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

// Restore makes a new data directory from a backup. On failure it leaves nothing behind.
func Restore(file, target string) error {
	if entries, _ := datadir.Contents(target); len(entries) > 0 {
		return fmt.Errorf("%s is not empty: restore into a new directory", target)
	}
	archive, err := zip.OpenReader(file)
	if err != nil {
		return fmt.Errorf("%s is not a whole backup: %w", file, err)
	}
	defer archive.Close()
	format, err := fs.ReadFile(archive, formatEntry)
	if err == nil {
		err = datadir.CheckFormat(string(format))
	}
	if err != nil {
		return fmt.Errorf("backup %s: %w", file, err)
	}
	dir, release, err := datadir.Open(target)
	if err != nil {
		return err
	}
	if err := errors.Join(unpack(archive, dir), datadir.WriteFile(dir.FormatFile(), format), release()); err != nil {
		return errors.Join(fmt.Errorf("backup %s: %w", file, err), empty(dir))
	}
	return nil
}

// unpack takes only the entries that it knows, so no name in the archive becomes a path.
func unpack(archive fs.FS, dir datadir.Dir) error {
	for _, file := range pki.Shared(dir.PKI()).Files() {
		content, err := fs.ReadFile(archive, keyEntry(file))
		if err != nil {
			return err
		}
		if err := datadir.WriteFile(file, content); err != nil {
			return err
		}
	}
	database, err := archive.Open(snapshotEntry)
	if err != nil {
		return err
	}
	defer database.Close()
	unpacked, err := os.Create(dir.Join(snapshotEntry))
	if err != nil {
		return err
	}
	_, err = io.Copy(unpacked, database)
	if err := errors.Join(err, unpacked.Close()); err != nil {
		return err
	}
	err = snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: unpacked.Name(), OutputDataDir: dir.Etcd(),
		Name: memberName, PeerURLs: []string{peerURL}, InitialCluster: memberName + "=" + peerURL,
		RevisionBump: revisionBump, MarkCompacted: true,
	})
	return errors.Join(err, os.Remove(unpacked.Name()))
}

// empty keeps the directory itself, which may be a mount point.
func empty(dir datadir.Dir) error {
	entries, err := datadir.Contents(string(dir))
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(dir.Join(entry.Name())))
	}
	return err
}
