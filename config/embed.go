// Package config embeds the manifests that the server ships with.
package config

import (
	"embed"
	"io/fs"
)

//go:embed crd/*.yaml discovery/*.yaml
var files embed.FS

// Files returns the CRDs in crd/ and the shipped policy in discovery/.
func Files() fs.FS { return files }
