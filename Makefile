MODULE  := github.com/credkeeper/credkeeper
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS  = -s -w -X $(MODULE)/app.version=$(VERSION)
MODULES := . hack test
# Where `make build` puts the daemon.
BIN ?= bin

# More flags for `go test` in test-e2e, such as -run=RootCA -v.
E2E_FLAGS ?=
# Which packages of test/ it runs.
E2E_PACKAGES ?= ./harness ./e2e ./deploy ./image ./bench
# End-to-end tests mostly wait, so more of them run at once than there are cores.
E2E_PARALLEL ?= 4
# The tests on real nodes that every change must pass. test-node-rest runs the others.
NODE_TESTS := ^TestOneCommand
# The versions of Kubernetes that test-all goes through. hack/program.sh pins them.
K8S_VERSIONS := 1.30 1.34 1.37

# The architectures of `make image`.
ARCHS ?= amd64 arm64

# One setting for every target, so that all share a build cache.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

# Fetching comes first, so that its messages show and no time-out covers a cold build.
fetch = @for program in $(1); do hack/program.sh $$program >/dev/null || exit; done

manual = go -C hack build -o ../bin/manual ./manual && bin/manual

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help build install image test test-unit test-e2e test-version test-node test-node-rest test-all faults bench demo generate
.PHONY: verify verify-format verify-tidy verify-vet verify-lint verify-generated verify-manual verify-released

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/credkeeper
	go build -ldflags "$(LDFLAGS)" -o $(BIN)/credkeeper ./cmd/credkeeper

install: ## Install credkeeper into GOBIN
	go install -ldflags "$(LDFLAGS)" ./cmd/credkeeper

image: ## Build container images in dist/ (PUSH=registry/repository:tag also pushes them)
	for arch in $(ARCHS); do GOOS=linux GOARCH=$$arch GOAMD64=v1 GOARM64=v8.0 \
		go build -buildvcs=false -ldflags "$(LDFLAGS)" -o dist/$$arch/credkeeper ./cmd/credkeeper || exit; done
	go -C hack build -o ../bin/image ./image
	bin/image -push="$(PUSH)" $(ARCHS:%=dist/%/credkeeper)

demo: build ## Show each controller on a real control plane (DEMO_ONCE=1 exits afterwards)
	$(call fetch,etcd kube-apiserver kube-controller-manager prometheus $(if $(filter 1,$(DEMO_ONCE)),,kubectl))
	go -C test build -o ../bin/demo ./demo
	@CREDKEEPER_BINARY=$(BIN)/credkeeper exec bin/demo

test: test-unit test-e2e ## Run the unit tests, and the end-to-end tests on one version of Kubernetes

test-unit: ## Run the unit tests with the race detector
	CGO_ENABLED=1 go test -race $$(go list ./... | grep -v /kubeadmnode)
	@# This package starts no goroutine, and cutting the power after every write is slow enough without the detector.
	go test ./internal/kubeadmnode
	go -C hack test ./...

test-e2e: build ## Test the binary on a real control plane (K8S=1.30, 1.34 or 1.37)
	$(call fetch,etcd kube-apiserver kube-controller-manager prometheus helm kubectl)
	CREDKEEPER_BINARY="$(abspath $(BIN))/credkeeper" \
		hack/e2e.sh $(e2e_selection) -count=1 -vet=off -p=1 -parallel=$(E2E_PARALLEL) -timeout=20m $(E2E_PACKAGES) $(E2E_FLAGS)

test-version: ## Run only the end-to-end tests that depend on the version of Kubernetes (K8S as above)
	@$(MAKE) --no-print-directory test-e2e E2E_PACKAGES=./e2e e2e_selection=--version-dependent

test-node: node_selection = -run='$(NODE_TESTS)'
test-node: ## Rotate the CA of a real kubeadm cluster with one command (needs root; about 15 minutes)

test-node-rest: node_selection = -skip='$(NODE_TESTS)'
test-node-rest: node_programs = stacked-etcd sample-apiserver
test-node-rest: ## Test rotate all, the gates, --undo, --manual and readmit on real nodes (needs root; about an hour and a half)

test-node test-node-rest: build
	$(call fetch,etcd kube-apiserver helm kubectl $(node_programs))
	CREDKEEPER_BINARY="$(abspath $(BIN))/credkeeper" \
		hack/e2e.sh $(node_selection) -count=1 -vet=off -v -parallel=2 -timeout=4h ./node $(E2E_FLAGS)

faults: ## Run two replicas through faults (FAULTS_SEED and FAULTS_STEPS choose the mix)
	@$(MAKE) --no-print-directory test-e2e E2E_PACKAGES='./faults -v'

# The seed is random unless FAULTS_SEED is set. All versions get the same seed.
test-all: verify test-unit ## Run everything but bench: verify, all tests and faults on every version, real nodes and the demo
	@export FAULTS_SEED=$${FAULTS_SEED:-$$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')}; \
	for version in $(K8S_VERSIONS); do \
		echo "Testing with K8S=$$version FAULTS_SEED=$$FAULTS_SEED"; \
		$(MAKE) --no-print-directory test-e2e faults K8S=$$version || \
			{ echo "Failed with K8S=$$version FAULTS_SEED=$$FAULTS_SEED" >&2; exit 1; }; \
	done
	@$(MAKE) --no-print-directory test-node test-node-rest demo DEMO_ONCE=1

bench: build ## Measure beside kube-controller-manager and the last release, into dist/bench (about an hour)
	$(call fetch,etcd kube-apiserver kube-controller-manager prometheus)
	go -C test build -o ../bin/bench ./bench
	CREDKEEPER_BINARY=$(BIN)/credkeeper bin/bench $(BENCH_FLAGS)

generate: ## Rewrite the generated files
	cp deploy/chart/values.yaml deploy/chart/defaults.yaml
	hack/manifest.sh > deploy/install.yaml
	$(manual) generate

verify: verify-format verify-tidy verify-vet verify-lint verify-generated verify-manual verify-released ## Check format, modules, lint, generated files, the manual, and that nothing released is gone

verify-format:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on:" $$unformatted; exit 1; }

verify-tidy:
	for module in $(MODULES); do go -C $$module mod tidy -diff || exit; done

verify-vet:
	for module in $(MODULES); do go -C $$module vet ./... || exit; done

# The linter's cache names files by path, and gives false findings in a checkout other than the one that filled it.
verify-lint: export GOLANGCI_LINT_CACHE ?= $(HOME)/.cache/golangci-lint/$(subst /,-,$(CURDIR))
verify-lint:
	lint=$$(hack/program.sh golangci-lint) && for module in $(MODULES); do (cd $$module && "$$lint" run ./...) || exit; done

verify-generated:
	@diff -u deploy/chart/defaults.yaml deploy/chart/values.yaml || { echo "deploy/chart/defaults.yaml is stale: run make generate"; exit 1; }
	@hack/manifest.sh | diff -u deploy/install.yaml - || { echo "deploy/install.yaml is stale: run make generate"; exit 1; }

verify-manual:
	$(manual) verify

verify-released:
	hack/apidiff.sh
	go test -vet=off -run='^TestReleased' ./app/... ./internal/testing/released
