GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)

# make dist PLATFORMS=linux/amd64 builds one archive.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

.PHONY: build run test test-slow test-unit test-small-mirror test-race test-operators test-faults conformance bench lint generate generate-code dist

build:
	go build -o bin/ ./cmd/...

run: build
	bin/apiserver --demo --feature-gates=DiscoveryContextFilter=true

# The integration tests in these files are about load, faults, moving data and other people's programs. They take half of the time.
SLOW_FILES := budgets bounds shared neighbours longlists history readcache
SLOW_FILES += stale whosedata damage replicas unreadable converter start flags
SLOW_FILES += upgrade format2 move migration transfer whole whose frommilo
SLOW_FILES += deploy monitoring garbage backendgarbage flatdifferential flatoperators providerinformer multicluster
SLOW_FILES += smallmirror movestore pastmodel keeping undelete billing consoles versions charts
SLOW_TESTS = ^($(shell sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' $(SLOW_FILES:%=test/integration/%_test.go) | paste -s -d '|' -))$$

# The integration tests run programs that Go's test cache knows nothing about.
# They often wait for those, so more of them run at once than a small machine has cores.
INTEGRATION = go test -vet=off -count=1 -timeout=20m -parallel=4 ./test/integration

test: build test-unit
	@$(INTEGRATION) -skip='$(SLOW_TESTS)'

test-slow: build
	@$(INTEGRATION) -run='$(SLOW_TESTS)'

# Some integration tests, fault tests and conformance specs, with projects dropped from memory all the time.
# SMALL_MIRROR_TESTS=. runs all of the first.
SMALL_MIRROR_TESTS ?= AgainstAModel|GarbageIsCollected|WhatIsProtected|ListOfManyPages|OrganizationsBytes|ExportedThenWithSQLite|ShownNothingOfThePast
test-small-mirror: build
	@$(INTEGRATION) -run='$(SMALL_MIRROR_TESTS)' -mirror-bytes=8Ki
	$(MAKE) test-faults TEST_FLAGS='-mirror-bytes=8Ki -run=Robustness -seeds=3'
	$(MAKE) conformance TEST_FLAGS='-mirror-bytes=8Ki -only="watch|garbage_collector"'

# Every package's own tests. None starts the server binary, so Go's test cache can be trusted. make lint runs go vet.
test-unit:
	go test -vet=off $$(go list ./... | grep -Ev '/test/(integration|bench|faults)$$')

# Every package's own tests, and the integration tests that do the most at once, on a server built with -race.
# A test in test/rules checks that each name still matches one.
RACE_TESTS := AgainstAModel|GarbageCollection$$|ConverterRefuses|ProjectDeletion|RacesADeletion|PolicyFilesReload|ReadCacheAnswers|HiddenResources|ETags|BackendsOpenAPI
RACE_TESTS := $(RACE_TESTS)|ParallelWrites|OpenWatchesAreCapped|WatchesEndWith|NoChoiceOfLabels|TwoProjectsDefineOneName|OwnKindsAreCleanedUp|ValuesWereDropped|ListOfManyPages|RestoreTakesOnly|Suspension$$
test-race:
	go test -count=1 -timeout=30m -race ./internal/... ./pkg/...
	go test -count=1 -timeout=30m -race -run='$(RACE_TESTS)' ./test/integration

# cert-manager and an operator in Python, on the flat cluster. OpenTofu, Argo CD and Helm, in a project.
test-operators: build
	go test -count=1 -timeout=40m -tags=operators -run='RealOperator|RealTool' ./test/integration

test-faults:
	go test -count=1 -timeout=60m -parallel=3 -tags=faults -v ./test/faults $(TEST_FLAGS)

# Kubernetes' own end-to-end specs, at the platform and in a project.
conformance:
	go test -count=1 -timeout=60m -tags=conformance -v ./test/conformance $(TEST_FLAGS)

# make bench BENCH=Discovery runs one. docs/performance.md lists them.
BENCH ?= .
bench:
	go test -run='^$$' -bench='$(BENCH)' -benchtime=1x -timeout=60m ./internal/providers/flat ./test/bench

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run
	go vet -tags=faults,conformance,operators ./...

$(GOLANGCI_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

# The limits' own test checks the manual's tables, so check-generated needs only generate-code.
generate: generate-code
	go test ./internal/tenants/limits -run=TestTheManualsTables -update

generate-code:
	go -C hack/tools build -o ../../bin/ sigs.k8s.io/controller-tools/cmd/controller-gen k8s.io/kube-openapi/cmd/openapi-gen
	bin/controller-gen object paths=./pkg/apis/...
	bin/controller-gen crd paths=./pkg/apis/... output:crd:dir=config/crd
	bin/openapi-gen --output-dir internal/customers/openapi --output-pkg $$(go list -m)/internal/customers/openapi \
		--output-file zz_generated.openapi.go --output-model-name-file zz_generated.model_name.go --report-filename /dev/null \
		--readonly-pkg k8s.io/apimachinery/pkg/apis/meta/v1 --readonly-pkg k8s.io/apimachinery/pkg/api/resource \
		--readonly-pkg k8s.io/api/rbac/v1 ./pkg/apis/tenantplane/v1alpha1

.PHONY: check-generated check-api

check-generated:
	hack/check-generated.sh

check-api:
	hack/go-api.sh

dist:
	hack/dist.sh $(VERSION) $(PLATFORMS)
