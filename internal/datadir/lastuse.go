package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A directory remembers what it was last used with, so that a flag which is lost or mistyped does not go unnoticed.

// InstallationFile names the data that the directory was last used with.
func (d Dir) InstallationFile() string { return d.Join("installation") }

// pkiDirFile is the last --pki-dir. It is empty for the default, which moves with the directory.
func (d Dir) pkiDirFile() string { return d.Join("pki-dir") }

// Installation returns nothing for a directory that has recorded none.
func (d Dir) Installation() (string, error) { return readLine(d.InstallationFile()) }

// Use is what a server has started with.
type Use struct {
	Installation string
	IsOutside    bool
	// PKIDir is --pki-dir.
	PKIDir string
}

// RecordUse comes once the server has found its data to be the right one.
func (d Dir) RecordUse(use Use) error {
	keys, err := filepath.Abs(cmp.Or(use.PKIDir, d.PKI()))
	if err != nil {
		return err
	}
	if keys == d.PKI() {
		keys = ""
	}
	if use.IsOutside {
		// Before the format, from which release 2's state is worked out.
		if err := d.SetState(OutsideEtcd); err != nil {
			return err
		}
	}
	return errors.Join(d.RecordFormat(), WriteFile(d.InstallationFile(), []byte(use.Installation+"\n")), WriteFile(d.pkiDirFile(), []byte(keys+"\n")))
}

// CheckPKIDir refuses to go back, unasked, to the keys that a --pki-dir has replaced.
func (d Dir) CheckPKIDir(given string) error {
	last, err := readLine(d.pkiDirFile())
	if err == nil && given == "" && last != "" {
		return fmt.Errorf("data directory %s was last used with --pki-dir=%s, whose keys clients trust: give that flag again; "+
			"to use the directory's own keys, give --pki-dir=%s", d, last, d.PKI())
	}
	return err
}

// KeysInUse returns the directory of the running server's keys. It goes by the caller's --pki-dir only if the server has recorded none.
func (d Dir) KeysInUse(given string) (string, error) {
	if !exists(d.pkiDirFile()) {
		return cmp.Or(given, d.PKI()), nil
	}
	last, err := readLine(d.pkiDirFile())
	inUse := cmp.Or(last, d.PKI())
	if err == nil && given != "" && !isSameFile(given, inUse) {
		err = fmt.Errorf("the server uses the keys in %s, and not those in %s: leave --pki-dir out", inUse, given)
	}
	return inUse, err
}

func isSameFile(a, b string) bool {
	first, _ := os.Stat(a) // One that is missing is the same as no other.
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// readLine takes a file that is missing for an empty one.
func readLine(path string) (string, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(content)), err
}
