package datacmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/projectapis/stores"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/transfer"
	"github.com/tenantplane/tenantplane/internal/transfer/archive"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// extraction takes one project out of a backup.
type extraction struct {
	backup, project, file, encryptionConfig, etcdPrefix string

	selection    *transfer.Selection
	transformers encryptionconfig.StaticTransformers
}

func newExport() *cobra.Command {
	var e extraction
	command := &cobra.Command{
		Use:   "export --backup FILE --project NAME --file OUT",
		Short: "Take one project out of a backup, for `kubectl project import`",
		Long:  "Take one project out of a backup, as an archive for `kubectl project import`. It needs no running server.",
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return e.run(command) },
	}
	e.selection = cli.AddSelectionFlags(command)
	flags := command.Flags()
	flags.StringVar(&e.backup, "backup", "", "A file from `apiserver backup`.")
	flags.StringVar(&e.project, "project", "", "The project.")
	flags.StringVarP(&e.file, "file", "f", "", "The archive to make.")
	flags.StringVar(&e.encryptionConfig, "encryption-provider-config", "", "The server's encryption configuration, with the keys that it had at the backup.")
	flags.StringVar(&e.etcdPrefix, "etcd-prefix", kubeoptions.DefaultEtcdPathPrefix, "The server's --etcd-prefix.")
	for _, name := range []string{"backup", "project", "file"} {
		cobra.CheckErr(command.MarkFlagRequired(name))
	}
	return command
}

func (e *extraction) run(command *cobra.Command) error {
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if e.encryptionConfig != "" {
		config, err := encryptionconfig.LoadEncryptionConfig(ctx, e.encryptionConfig, false, "export")
		if err != nil {
			return fmt.Errorf("--encryption-provider-config: %w", err)
		}
		e.transformers = config.Transformers
	}
	backup, err := embeddedetcd.OpenArchive(e.backup)
	if err != nil {
		return err
	}
	defer backup.Close()
	step, end := cli.ProgressOn(command)("Reading the backup", 0)
	manifest, err := archive.Write(e.file, func(sink transfer.Sink) (transfer.Manifest, error) { return e.export(ctx, backup, sink, step) })
	end()
	if err != nil {
		return err
	}
	return cli.SayExported(command, e.file, manifest)
}

func (e *extraction) export(ctx context.Context, backup *embeddedetcd.Archive, sink transfer.Sink, step func()) (transfer.Manifest, error) {
	root := keys.NewRoot(e.etcdPrefix)
	projectKey, exists := root.Collection(kinds.Projects)+e.project, false
	m := transfer.Manifest{ExportedAt: metav1.Now(), Notes: []string{"a backup lacks the objects that backends hold"}}
	m.Project = e.project
	if err := e.resolveExclusions(ctx, backup, &m); err != nil {
		return m, err
	}
	isWanted := func(key string) bool {
		return key == projectKey || strings.HasPrefix(key, string(root)) && root.Parse(key).Scope() == scope.ForProject(e.project)
	}
	counts := map[transfer.Kind]int{}
	var unread transfer.Report
	revision, err := backup.Each(filepath.Dir(e.file), isWanted, func(key string, stored []byte) error {
		at := root.Parse(key)
		if e.selection.LeavesOut(at.Resource.String(), m.Excluded) && key != projectKey {
			return nil
		}
		object, err := e.decode(ctx, at, key, stored)
		if key == projectKey {
			var project resourcemanager.Project
			if err := cmp.Or(err, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &project)); err != nil {
				unread.Add("%s: %v", at, err)
			}
			m.Origin, exists = transfer.OriginOfProject(&project), true
			return nil
		}
		kind := transfer.Kind{Resource: at.Resource.String(), Version: object.GroupVersionKind().Version, Kind: object.GetKind()}
		if err != nil {
			unread.Add("%s: %v", at, err)
			return nil
		}
		step()
		counts[kind]++
		return cmp.Or(ctx.Err(), sink.Add(kind, object))
	})
	if err == nil && !exists {
		err = fmt.Errorf("%s holds no project %q", e.backup, e.project)
	}
	m.Revision = strconv.FormatInt(revision, 10)
	m.NoteExcluded()
	m.SetKinds(counts)
	return m, cmp.Or(err, unread.AsError("cannot read these; to go without a kind, add --exclude KIND"))
}

// resolveExclusions reads the names of the kinds from the backup's CRDs. A kind whose CRD cannot be read is still known by its plural.
func (e *extraction) resolveExclusions(ctx context.Context, backup *embeddedetcd.Archive, m *transfer.Manifest) error {
	if len(e.selection.Exclude) == 0 {
		return nil
	}
	root, known := keys.NewRoot(e.etcdPrefix), catalog.BuiltIn()
	isWanted := func(key string) bool {
		at := root.Parse(key)
		return at.Scope() == scope.ForProject(e.project) || at.Resource == kinds.CRDs && !at.Scope().IsProject()
	}
	_, err := backup.Each(filepath.Dir(e.file), isWanted, func(key string, stored []byte) error {
		at := root.Parse(key)
		r := catalog.Resource{GroupVersionResource: at.Resource.WithVersion("")}
		if at.Resource == kinds.CRDs {
			crd, _ := e.decode(ctx, at, key, stored)
			r.GroupVersionResource = schema.ParseGroupResource(at.Name).WithVersion("")
			r.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind")
			r.Singular, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "singular")
			r.ShortNames, _, _ = unstructured.NestedStringSlice(crd.Object, "spec", "names", "shortNames")
		}
		known = append(known, r)
		return nil
	})
	if err == nil {
		m.Excluded, err = e.selection.Excluded(known)
	}
	return err
}

// decode returns the object in the version that it is stored in. With an error, the object is empty.
func (e *extraction) decode(ctx context.Context, at keys.Location, key string, stored []byte) (*unstructured.Unstructured, error) {
	transformer := stores.WithCompression(at.Resource, e.transformers.TransformerForResource(at.Resource))
	plain, _, err := transformer.TransformFromStorage(ctx, stored, value.DefaultContext(key))
	if err != nil {
		return &unstructured.Unstructured{}, fmt.Errorf("%w: give the server's --encryption-provider-config", err)
	}
	return stores.DecodeAny(at.Resource, plain)
}
