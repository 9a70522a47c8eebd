package github

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/google/go-github/v94/github"

	"onejob/supervisor/config"
	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
	"onejob/supervisor/provider/driver"
	"onejob/supervisor/provider/httpclient"
)

// apiService manages runners through the REST API, with an access token or as a GitHub App.
type apiService struct {
	*localRunner
	client          *github.Client
	endpoints       endpoints
	tokens          config.TokenSource
	resolvedGroupID atomic.Int64 // 0 until ResolvePool has looked it up
}

// Open implements driver.Platform.
func (p *Platform) Open(dependencies driver.Dependencies) driver.Service {
	runner := &localRunner{Platform: p, Dependencies: dependencies}
	switch {
	case p.jitConfig.IsSet():
		return jitConfigService{runner}
	case p.appKey.IsSet():
		return newAPIService(runner, "Bearer", newAppTokenSource(runner))
	case p.commonSettings.Token.IsSet():
		return newAPIService(runner, "Bearer", p.commonSettings.Token.TokenSource())
	}
	return newRegistrationTokenService(runner)
}

func newAPIService(runner *localRunner, authScheme string, tokens config.TokenSource) *apiService {
	client := runner.newClient(authScheme, tokens)
	return &apiService{localRunner: runner, client: client, endpoints: newEndpoints(client, runner.target), tokens: tokens}
}

// checkResponse returns an error if an operation on the target itself failed with err, or if hasData is false.
// It converts NotFound to Unauthorized, because GitHub returns 404 to a credential without access.
func (s *apiService) checkResponse(operation string, hasData bool, err error) error {
	if err == nil && !hasData {
		return s.newInvalidResponseError(operation)
	}
	err = httpclient.WrapOp(operation, err)
	if provider.IsKind(err, provider.NotFound) {
		err = provider.Errorf(provider.Unauthorized, "%w (credential from %s)", err, s.tokens.DescribeSource())
	}
	if provider.IsKind(err, provider.Unauthorized) {
		return newUnauthorizedError(err, "check that %s exists, and that the credential is valid and has %s", s.target, s.target.describePermission())
	}
	return err
}

func (p *Platform) newInvalidResponseError(operation string) error {
	return httpclient.NewInvalidResponseError(operation, p.target.apiURL.Host)
}

func (s *apiService) Capabilities() provider.Capabilities {
	capabilities := s.localRunner.Capabilities()
	capabilities.NotFoundMayMeanForbidden = true
	capabilities.API = s
	capabilities.GetVersionExpiry = s.GetVersionExpiry
	capabilities.CheckQueue = s.CheckQueue
	return capabilities
}

func (s *apiService) Usage() provider.APIUsage { return s.rateLimits.GetUsage() }

func (s *apiService) RefreshToken(ctx context.Context) error {
	_, err := s.tokens.GetToken(ctx, false)
	return err
}

// DisableAgent does nothing, because GitHub assigns no second job to an ephemeral runner.
func (*apiService) DisableAgent(context.Context, int64) error { return nil }

func (s *apiService) Register(ctx context.Context, name string) (int64, error) {
	if err := s.clearIdentityFiles(); err != nil {
		return 0, err
	}
	request := github.CreateJITConfigRequest{Name: name, RunnerGroupID: s.getGroupID(), WorkFolder: new(s.Agent.WorkDir()), Labels: s.buildLabels()}
	created, _, err := s.endpoints.createJITConfig(httpclient.WithoutRetry(ctx), s.target.owner, request)
	identity, parseErr := parseJITConfig(created.GetEncodedJITConfig())
	if err := s.checkResponse("register the runner", parseErr == nil && created.GetRunner().GetID() != 0, err); err != nil {
		return 0, err
	}
	s.identity.Store(&identity)
	return created.GetRunner().GetID(), nil
}

func (s *apiService) GetAgent(ctx context.Context, id int64) (provider.AgentInfo, error) {
	const operation = "get the runner's status"
	runner, _, err := s.endpoints.getRunner(ctx, s.target.owner, id)
	if err != nil {
		return provider.AgentInfo{}, httpclient.WrapOp(operation, err)
	}
	if runner.GetID() != id {
		return provider.AgentInfo{}, s.newInvalidResponseError(operation)
	}
	return toAgentInfo(runner), nil
}

func (s *apiService) FindAgent(ctx context.Context, name string) (provider.AgentInfo, error) {
	runner, err := s.findRunner(ctx, name)
	if err != nil {
		return provider.AgentInfo{}, err
	}
	return toAgentInfo(runner), nil
}

// findRunner compares each name itself, because GitHub does not document how the name filter matches.
func (s *apiService) findRunner(ctx context.Context, name string) (*github.Runner, error) {
	pager := s.newPager(&name)
	for {
		runners, hasMore, err := pager.readNextPage(ctx)
		if err != nil {
			return nil, err
		}
		if runner, err := selectRunnerByName(runners, name); err == nil || !hasMore {
			return runner, err
		}
	}
}

// selectRunnerByName returns a NotFound error if no element of runners has name.
func selectRunnerByName(runners []*github.Runner, name string) (*github.Runner, error) {
	for _, runner := range runners {
		if strings.EqualFold(runner.GetName(), name) {
			return runner, nil
		}
	}
	return nil, provider.Errorf(provider.NotFound, "there is no runner named %q", name)
}

func (s *apiService) ListAgents() provider.NextPageFunc {
	pager := s.newPager(nil)
	return func(ctx context.Context, visit func(provider.AgentInfo)) (bool, error) {
		runners, hasMore, err := pager.readNextPage(ctx)
		for _, runner := range runners {
			visit(toAgentInfo(runner))
		}
		return hasMore, err
	}
}

func toAgentInfo(runner *github.Runner) provider.AgentInfo {
	return provider.AgentInfo{
		ID:              runner.GetID(),
		Name:            runner.GetName(),
		Online:          runner.GetStatus() != "offline",
		Busy:            runner.GetBusy(),
		ManagedByOnejob: hasLabel(runner, driver.ManagedMarker),
		IsPlaceholder:   hasLabel(runner, driver.PlaceholderMarker),
	}
}

func hasLabel(runner *github.Runner, name string) bool {
	return slices.ContainsFunc(runner.Labels, func(label *github.RunnerLabels) bool { return strings.EqualFold(label.GetName(), name) })
}

func (s *apiService) Remove(ctx context.Context, id int64) error {
	const operation = "remove the runner"
	response, err := s.endpoints.removeRunner(ctx, s.target.owner, id)
	if response != nil && response.StatusCode != http.StatusNoContent {
		return s.newInvalidResponseError(operation)
	}
	return httpclient.WrapOp(operation, err)
}

// VerifyCredential creates a registration token and discards it, which requires the same permission as Register.
func (s *apiService) VerifyCredential(ctx context.Context) (string, error) {
	token, _, err := s.endpoints.createRegistrationToken(ctx, s.target.owner)
	if err := s.checkResponse("manage runners", token.GetToken() != "", err); err != nil {
		return "", err
	}
	return fmt.Sprintf("may manage the runners of %s; labels %s", s.target, strings.Join(s.buildLabels(), ",")), nil
}

// PackageSource implements driver.Service.
func (s *apiService) PackageSource() driver.PackageSource {
	source := s.Platform.PackageSource()
	source.GetOfferedPackage = s.getOfferedPackage
	return source
}

func (s *apiService) getOfferedPackage(ctx context.Context) (driver.Package, error) {
	downloads, _, err := s.endpoints.listDownloads(ctx, s.target.owner)
	if err != nil {
		return driver.Package{}, s.checkResponse("list the runner's packages", false, err)
	}
	for _, download := range downloads {
		if download.GetOS() == "linux" && download.GetArchitecture() == agentlog.Architecture() {
			fileName := download.GetFilename()
			return driver.Package{
				Version:       strings.TrimSuffix(fileName[strings.LastIndexByte(fileName, '-')+1:], ".tar.gz"),
				URL:           download.GetDownloadURL(),
				SHA256:        download.GetSHA256Checksum(),
				DownloadToken: download.GetTempDownloadToken(),
			}, nil
		}
	}
	err = provider.Errorf(provider.InvalidConfig, "%s offers no runner for linux-%s", s.target, agentlog.Architecture())
	return driver.Package{}, hint.Wrap(err, "set ONEJOB_AGENT_VERSION")
}
