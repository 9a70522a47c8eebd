package azure

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/microsoft/azure-devops-go-api/azuredevops/v7"
	"github.com/microsoft/azure-devops-go-api/azuredevops/v7/taskagent"

	"onejob/supervisor/hint"
	"onejob/supervisor/provider"
	"onejob/supervisor/provider/driver"
)

// PackageSource implements driver.Service.
func (s *service) PackageSource() driver.PackageSource {
	source := s.Platform.PackageSource()
	source.GetOfferedPackage = s.getOfferedPackage
	return source
}

func (s *service) getOfferedPackage(ctx context.Context) (driver.Package, error) {
	if err := s.ResolvePool(ctx); err != nil {
		return driver.Package{}, err
	}
	packages, err := s.listPackages(ctx)
	if err != nil {
		return driver.Package{}, s.wrapError("look up the agent package", err)
	}
	if packages == nil {
		return driver.Package{}, s.newInvalidResponseError("look up the agent package")
	}
	if len(packages) == 0 {
		return driver.Package{}, hint.Wrap(provider.Errorf(provider.InvalidConfig, "%s offers no agent for %s", s.collection, detectPackagePlatform()),
			"set ONEJOB_AGENT_VERSION")
	}
	offer := packages[0]
	version := valueOrZero(offer.Version)
	return fixPackageURL(driver.Package{
		Version: fmt.Sprintf("%d.%d.%d", valueOrZero(version.Major), valueOrZero(version.Minor), valueOrZero(version.Patch)),
		URL:     valueOrZero(offer.DownloadUrl),
		SHA256:  valueOrZero(offer.HashValue),
	}, valueOrZero(offer.Filename), s.PackageSource()), nil
}

// listPackages requests the latest agent package for this platform. The taskagent client has no method for packages.
func (s *service) listPackages(ctx context.Context) (packages []taskagent.PackageMetadata, err error) {
	client := s.newClient(s.resolvedPool().collection).Client
	response, err := client.Send(ctx, http.MethodGet, parseLocationID(packagesLocationID), apiVersion, //nolint:bodyclose // UnmarshalCollectionBody closes it
		map[string]string{"packageType": "agent"}, url.Values{"platform": {detectPackagePlatform()}, "$top": {"1"}},
		nil, "", azuredevops.MediaTypeApplicationJson, nil)
	if err == nil {
		err = client.UnmarshalCollectionBody(response, &packages)
	}
	return packages, err
}

// retiredPackageHost served the packages until 2025. Each release of Azure DevOps Server hard-codes its package's URL.
const retiredPackageHost = "vstsagentpackage.azureedge.net"

// fixPackageURL replaces an unusable offer.URL with the vendor's current URL for the same version.
// A Server that has no musl builds responds to a request for one with the glibc build.
func fixPackageURL(offer driver.Package, fileName string, source driver.PackageSource) driver.Package {
	offeredURL, err := url.Parse(offer.URL)
	if err != nil || offeredURL.Host == "" {
		return offer // the installer reports the invalid URL
	}
	const musl = "-musl-"
	expectedFileName := source.FileName(offer.Version)
	switch {
	case strings.Contains(expectedFileName, musl) && !strings.Contains(cmp.Or(fileName, offeredURL.Path), musl):
		// The checksum is for the glibc build. If it is empty, the installer reads it from the release notes.
		return driver.Package{Version: offer.Version, URL: source.DownloadURL(offer.Version, expectedFileName)}
	case strings.EqualFold(offeredURL.Hostname(), retiredPackageHost):
		offer.URL = source.DownloadURL(offer.Version, path.Base(offeredURL.Path))
	}
	return offer
}
