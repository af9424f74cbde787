package projectcmd

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/history/words"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (p *plugin) newForget() *cobra.Command {
	var asked tenantplane.Erasure
	var isDeleted, isSure bool
	command := &cobra.Command{
		Use: "forget (NAME | --organization ORG)", Short: "Erase old values for good, as for a leaked Secret or a customer who leaves",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: p.completeProjects,
	}
	addSelectionFlags(command, &asked.Spec)
	command.Flags().BoolVar(&isDeleted, "deleted", false, "Erase the deleted projects, or organizations, that had this name. They can then not be brought back.")
	command.Flags().BoolVarP(&isSure, "yes", "y", false, "Do not ask.")

	command.RunE = func(command *cobra.Command, args []string) error {
		asked.Spec.Namespace = *p.flags.Namespace
		erase, tenant := p.eraseLive, scope.ForOrganization(p.organization)
		switch {
		case len(args) == 0 && p.organization == "":
			return fmt.Errorf("usage: %s", command.UseLine())
		case len(args) == 1 && p.organization != "" && !isDeleted:
			return errors.New("--organization cannot be used here: name a project or an organization, and not both")
		case len(args) == 1:
			tenant = scope.ForProject(args[0])
		}
		if isDeleted {
			erase = p.eraseDeleted
		}
		// Nobody should say yes only to be refused.
		checked, err := erase(command, tenant, &asked, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		what := tenant.String()
		if spec := checked.Spec; spec != (tenantplane.Selection{}) {
			what = words.Target(tenantplane.Target{Resource: spec.Resource, Namespace: spec.Namespace, Name: spec.Name}) + " in " + what
		}
		if err := cmp.Or(say(command, "This erases the old values of %s for good. They can then not be restored.", what), confirm(command, isSure)); err != nil {
			return err
		}
		done, err := erase(command, tenant, &asked, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return say(command, "Erased %d old values. The activity stays, as do objects that exist now, and earlier backups. "+
			"A read at an old resourceVersion works until etcd has compacted, in about ten minutes.", done.Erased)
	}
	return command
}

func (p *plugin) eraseLive(command *cobra.Command, tenant scope.Scope, asked *tenantplane.Erasure, options metav1.CreateOptions) (*tenantplane.Erasure, error) {
	done, err := p.server.In(tenant).Erasures.Create(command.Context(), asked, options)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		if exists, _ := p.transfers.In(tenant).Exists(command.Context()); !exists {
			err = fmt.Errorf("%w\nif %s has been deleted, --deleted erases all of it", err, tenant)
		}
	}
	return done, err
}

func (p *plugin) eraseDeleted(command *cobra.Command, tenant scope.Scope, asked *tenantplane.Erasure, options metav1.CreateOptions) (*tenantplane.Erasure, error) {
	var project []string
	if tenant.IsProject() {
		project = append(project, tenant.Name)
	}
	found, err := p.findDeleted(command.Context(), project)
	all := &tenantplane.Erasure{}
	for _, deleted := range found {
		var done tenantplane.Erasure
		err = errors.Join(err, deleted.request(http.MethodPost, "forget").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Body(asked).Do(command.Context()).Into(&done))
		all.Erased += done.Erased
	}
	return all, err
}
