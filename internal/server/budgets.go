package server

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"syscall"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/serving/fairness"
)

// The most that one value may take: in embedded etcd, and in any etcd through its client.
const (
	maxEmbeddedValue = 3 << 19
	maxOutsideValue  = 2 << 20
)

const writeRateFlag = "max-write-bytes-per-second"

// budgetOptions are the flags that limit requests.
type budgetOptions struct {
	turns, requests                     int
	watches, organizationFactor, rules  int64
	requestBytes, watchBytes, writeRate resource.QuantityValue
	stallTimeout                        time.Duration
}

func (o *budgetOptions) addFlags(fs *pflag.FlagSet) {
	o.requestBytes.Quantity, o.watchBytes.Quantity = resource.MustParse("32Mi"), resource.MustParse("64Mi")
	fs.IntVar(&o.turns, "project-concurrency", max(1, runtime.GOMAXPROCS(0)/2),
		"How many requests one project, and one organization, may compute at once while others are active, or 0 for no limit. The default is half the cores.")
	fs.IntVar(&o.requests, "max-requests-inflight-per-flow", 64,
		"How many requests one project, or outside projects one user, may have in flight, or 0 for no limit. The rest wait.")
	fs.Var(&o.requestBytes, "max-inflight-bytes-per-project",
		"How much memory the bodies and answers of one project's requests may hold, or 0 for no limit. A larger answer is served alone.")
	fs.Int64Var(&o.watches, "max-watches-per-project", 1000, "How many watches one project may have open, or 0 for no limit.")
	fs.Var(&o.watchBytes, "max-watch-bytes-per-project", "How much memory the queued events and buffers of one project's watches may hold, or 0 for no limit.")
	fs.Var(&o.writeRate, writeRateFlag, "How fast one project may write to etcd, or 0 for no limit. It may save up two minutes' worth. "+
		"(default 256Ki for each GiB of etcd's quota)")
	fs.Int64Var(&o.organizationFactor, "organization-budget-factor", 4,
		"How many times a project's requests, watches and writes an organization may use, over all its projects. For memory it is half of this.")
	fs.Int64Var(&o.rules, "max-rules-per-subject", 30_000, "How many RBAC rules one user's bindings may add up to in a tenant, or 0 for no limit.")
	fs.DurationVar(&o.stallTimeout, "client-stall-timeout", 30*time.Second, "How long a client may read nothing of its answer before it is cut off.")
}

func (o *budgetOptions) validate() error {
	var errs []error
	for _, limit := range []struct {
		flag  string
		value int64
	}{
		{flag: "project-concurrency", value: int64(o.turns)},
		{flag: "max-requests-inflight-per-flow", value: int64(o.requests)},
		{flag: "max-inflight-bytes-per-project", value: o.requestBytes.Value()},
		{flag: "max-watches-per-project", value: o.watches},
		{flag: "max-watch-bytes-per-project", value: o.watchBytes.Value()},
		{flag: writeRateFlag, value: o.writeRate.Value()},
		{flag: "max-rules-per-subject", value: o.rules},
	} {
		if limit.value < 0 {
			errs = append(errs, fmt.Errorf("--%s must be zero or more", limit.flag))
		}
	}
	return errors.Join(errs...)
}

func orUnlimited(limit int64) int64 { return min(cmp.Or(limit, budget.Unlimited), budget.Unlimited) }

func (o *budgetOptions) forFairness() fairness.Options {
	return fairness.Options{
		Limits: budget.Limits{
			budget.Turns:        orUnlimited(int64(o.turns)),
			budget.Requests:     orUnlimited(int64(o.requests)),
			budget.RequestBytes: orUnlimited(o.requestBytes.Value()),
			budget.Watches:      orUnlimited(o.watches),
			budget.WatchBytes:   orUnlimited(o.watchBytes.Value()),
			budget.WriteRate:    orUnlimited(o.writeRate.Value()),
		},
		OrganizationFactor: o.organizationFactor, StallTimeout: o.stallTimeout,
	}
}

// limitMemory returns Go's memory limit: GOMEMLIMIT, or else nine tenths of the cgroup's or, with none, of the machine's memory.
func limitMemory() int64 {
	limit, err := memlimit.Set(memlimit.WithProvider(memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)))
	if err != nil {
		klog.InfoS("The server has no memory limit; set GOMEMLIMIT to give it one", "reason", err)
	}
	return limit
}

// openFiles returns how many the process may have. Go has raised that as far as it can.
func openFiles() int64 {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return int64(min(limit.Cur, math.MaxInt32))
}
