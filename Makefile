VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
PREFIX  ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
# The race detector needs a C compiler.
RACE    ?= $(if $(shell command -v $$(go env CC)),-race)
FUZZTIME ?= 1m
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: build install dist demo sim test test-fast test-property runner test-runner test-real test-live test-images test-deploy test-cluster test-dist vm-tools test-vm test-million fuzz soak bench lint docs clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/onejob ./cmd/onejob

install: build
	install -D -m 755 bin/onejob $(DESTDIR)$(PREFIX)/bin/onejob

dist:
	scripts/dist.sh

demo:
	go run ./test/demo

sim:
	@go run ./test/simserve $(SIM)

# The race detector makes the property test seven times slower, so its full count is left to test-property.
test:
	@mkdir -p bin && : >bin/skips
	RAPID_CHECKS=2000 GORACE=atexit_sleep_ms=0 TEST_SKIPS_FILE='$(CURDIR)/bin/skips' go test $(RACE) -count=1 -parallel 12 ./...
	@sort bin/skips | uniq -c

test-fast:
	go test ./cmd/... ./supervisor/...

# The full count of the property test. The -list check is there because "go test -run" succeeds if no test matches.
PROPERTY_TEST = '^TestInvariants$$' ./supervisor/lifecycle

test-property:
	go test -list $(PROPERTY_TEST) | grep '^Test'
	go test -count=1 -timeout 0 -run $(PROPERTY_TEST)

test-million:
	RAPID_CHECKS=1000000 $(MAKE) test-property

# AGENT_DIR names an unpacked GitHub Actions runner. Without it, conda-forge's is installed.
REAL_RUNNER_ENV = TEST_AGENT_DIR='$(abspath $(or $(AGENT_DIR),.tools/runner))'

runner:
ifeq ($(AGENT_DIR),)
	scripts/runner.sh .tools/runner
else
	@test -x '$(AGENT_DIR)/bin/Runner.Listener' || { echo 'AGENT_DIR does not contain an unpacked GitHub Actions runner.' >&2; exit 64; }
endif
	@# The tests have no network to fetch modules from.
	go mod download

test-runner: runner
	$(REAL_RUNNER_ENV) go test -count=1 -short -parallel 12 -v ./test/e2e/runner
	$(REAL_RUNNER_ENV) go test -count=1 -parallel 4 -v -run '^TestConfigure' ./test/e2e/removal

test-real: runner vm-tools
	$(REAL_RUNNER_ENV) go test -count=1 -timeout 60m -parallel 12 -v ./test/e2e/runner
	$(REAL_RUNNER_ENV) go test -count=1 -timeout 60m $$(go list ./test/e2e/... | grep -v /runner)
	$(REAL_RUNNER_ENV) $(VM_TEST) -run RealRunner

# The only target that contacts a real organisation. LIVE_POOL and, on GitHub, LIVE_AGENT_DIR are optional.
test-live:
	@test -n "$$LIVE_PLATFORM" -a -n "$$LIVE_URL" -a -n "$$LIVE_TOKEN" || { echo 'Set LIVE_PLATFORM (github or azure), LIVE_URL and LIVE_TOKEN. See docs/testing.md.' >&2; exit 64; }
	LIVE_AGENT_DIR='$(abspath $(LIVE_AGENT_DIR))' TEST_AGENT_DIR= go test -count=1 -timeout 0 -v -run '^TestLive$$' ./test/contract -live

test-images:
	go test -tags images -count=1 -timeout 30m -v ./test/images

test-deploy:
	go -C test/deploy test -count=1 -v ./...

test-cluster:
	@# The cluster has no network to fetch modules from.
	go mod download
	scripts/with-cluster.sh go test -tags cluster -count=1 -parallel 7 -timeout 30m -v ./test/cluster

test-dist:
	scripts/test-dist.sh

VM_TEST = PATH="$$PATH:/usr/sbin:/sbin" go test -tags vm -count=1 -timeout 30m -v ./test/vm

vm-tools:
	scripts/vm-tools.sh .tools/vm

test-vm: vm-tools
	$(VM_TEST) -skip RealRunner

fuzz:
	scripts/fuzz.sh $(FUZZTIME)

soak:
	go run ./test/soak $(SOAK)

bench: runner
	$(REAL_RUNNER_ENV) go run ./test/bench $(BENCH)

lint:
	scripts/lint.sh

docs:
	go test -count=1 -run TestSettingsPage ./cmd/onejob -update
	go test -count=1 -run TestDocsMatchTransitionTable ./supervisor/lifecycle -update

clean:
	rm -rf bin dist
