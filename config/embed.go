// Package config embeds the manifests that the server ships with.
package config

import "embed"

// Files holds the CRDs in crd/ and the shipped policy in discovery/.
//
//go:embed crd/*.yaml discovery/*.yaml
var Files embed.FS
