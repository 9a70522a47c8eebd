package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	credentialsFile = ".credentials"
	keyFile         = ".credentials_rsaparams"
	migrated        = "_migrated"
)

var bom = []byte("\ufeff")

type object = map[string]any

// settings is .runner or .agent. A JIT config spells its keys in Pascal case and its values as strings.
type settings struct {
	AgentID     json.Number `json:"agentId"`
	AgentName   string      `json:"agentName"`
	PoolID      json.Number `json:"poolId"`
	PoolName    string      `json:"poolName"`
	Ephemeral   any         `json:"ephemeral,omitempty"`
	ServerURL   string      `json:"serverUrl"`
	ServerURLV2 string      `json:"serverUrlV2,omitempty"`
	GitHubURL   string      `json:"gitHubUrl,omitempty"`
	WorkFolder  string      `json:"workFolder"`
}

func (s settings) isEphemeral() bool { return strings.EqualFold(fmt.Sprint(s.Ephemeral), "true") }

type credentials struct {
	Scheme string `json:"scheme"`
	Data   struct {
		ClientID         string `json:"clientId,omitempty"`
		AuthorizationURL string `json:"authorizationUrl,omitempty"`
		OAuthEndpointURL string `json:"oauthEndpointUrl,omitempty"`
		Token            string `json:"token,omitempty"`

		EnableAuthMigrationByDefault string `json:"enableAuthMigrationByDefault,omitempty"`
		AuthorizationURLV2           string `json:"authorizationUrlV2,omitempty"`
	} `json:"data"`
}

func oauthCredentials(clientID, authorizationURL string) credentials {
	c := credentials{Scheme: "OAuth"}
	c.Data.ClientID, c.Data.AuthorizationURL = clientID, authorizationURL
	return c
}

func (p *process) workDir(s settings) string {
	if filepath.IsAbs(s.WorkFolder) {
		return s.WorkFolder
	}
	return p.path(cmp.Or(s.WorkFolder, "_work"))
}

func (p *process) exists(name string) bool {
	_, err := os.Stat(p.path(name))
	return err == nil
}

func (p *process) load(name string, into any) error {
	text, err := os.ReadFile(p.path(name))
	if err != nil {
		return &refusal{message: "Could not find file '" + p.path(name) + "'."}
	}
	return json.Unmarshal(bytes.TrimPrefix(text, bom), into)
}

func (p *process) save(name string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	return errors.Join(err, os.WriteFile(p.path(name), append(bytes.Clone(bom), text...), 0o666))
}

// saveKey writes GitHub's key file. It has no real key, because the simulator does not verify a runner's signature.
func (p *process) saveKey() error {
	return errors.Join(p.save(keyFile, object{"exponent": "AQAB"}), os.Chmod(p.path(keyFile), 0o600))
}

func (p *process) discard(names ...string) {
	for _, name := range names {
		_ = os.Remove(p.path(name)) // most are optional
	}
}
