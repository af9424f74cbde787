// Command etcdserver is etcd itself, at the version in go.mod, for the tests that need an outside cluster.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
