package projectcmd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

const rotateTimeout = time.Minute

func (p *plugin) newRotate() *cobra.Command {
	var project string
	command := &cobra.Command{
		Use:   "rotate SERVICE-ACCOUNT",
		Short: "Make all of a service account's tokens useless, and keep its grants",
		Args:  exactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			in, account, err := p.account(project, args[0])
			if err != nil {
				return err
			}
			if err := checkRoomForAccount(command.Context(), in); err != nil {
				return err
			}
			if err := rotate(command.Context(), in.Kube.CoreV1().ServiceAccounts(account.Namespace), account.Name); err != nil {
				return err
			}
			return sayLines(command, []string{
				fmt.Sprintf("Rotated %s/%s in %s. Its old tokens stop working within 15 seconds, and its grants are kept.", account.Namespace, account.Name, in.Scope),
				fmt.Sprintf("Whoever may create its tokens can get a new one, as with `kubectl project kubeconfig %s`.", account.Name),
			})
		},
	}
	p.addProjectFlag(command, &project)
	return command
}

// checkRoomForAccount finds a limit that has been lowered, which a dry run does not meet.
func checkRoomForAccount(ctx context.Context, project *clients.Set) error {
	used, err := project.Usages.Get(ctx, project.Scope.Name, metav1.GetOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	isOver := func(r tenantplane.ResourceUsage) bool {
		return r.Resource == kinds.ServiceAccounts.Resource && r.Objects > r.ObjectsLimit
	}
	if used.Bytes > used.BytesLimit || slices.ContainsFunc(used.Resources, isOver) {
		return fmt.Errorf("%s is over a limit, so the account could not be made again: see `kubectl project usage`; deleting the account also ends its tokens", project.Scope)
	}
	return nil
}

// rotate makes the account again. A token holds the account's UID, and a binding only its name.
func rotate(ctx context.Context, accounts corev1client.ServiceAccountInterface, name string) error {
	old, err := accounts.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if own := clients.Without(old.Finalizers, metav1.FinalizerOrphanDependents); len(own) > 0 {
		return fmt.Errorf("the account has the finalizers %v, so it cannot be replaced: remove them first", own)
	}
	fresh := old.DeepCopy()
	fresh.ObjectMeta = metav1.ObjectMeta{Name: name, Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences}
	// Whatever would refuse the new account must do so while the old one is still there.
	if _, err := accounts.Create(ctx, fresh, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("the account could not be made again, so it is left as it is; deleting it also ends its tokens: %w", err)
	}
	// Its bindings may be its dependents.
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(old.UID)), PropagationPolicy: new(metav1.DeletePropagationOrphan)}
	if err := accounts.Delete(ctx, name, options); err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, rotateTimeout, true, func(ctx context.Context) (bool, error) {
		current, err := accounts.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = accounts.Create(ctx, fresh, metav1.CreateOptions{})
			return true, err
		}
		// Its controller may have made it again.
		return err == nil && current.UID != old.UID, err
	})
	if err != nil {
		return fmt.Errorf("the account is deleted, and could not be made again: its grants are kept, so run `kubectl create serviceaccount %s`: %w", name, err)
	}
	return nil
}
