package main

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"math/big"
	"os"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// rsaParameters is the key file. Like RSAParametersSerializable in Microsoft's source, it requires every member.
type rsaParameters struct {
	D        []byte `json:"d"`
	DP       []byte `json:"dp"`
	DQ       []byte `json:"dq"`
	Exponent []byte `json:"exponent"`
	InverseQ []byte `json:"inverseQ"`
	Modulus  []byte `json:"modulus"`
	P        []byte `json:"p"`
	Q        []byte `json:"q"`
}

// createKey writes the key file, and returns the public key in the form of a registration request.
func (a azure) createKey() (object, error) {
	const keyBits = 1024 // the real key has 2048, which would slow down every test
	key, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return nil, err
	}
	parameters := rsaParameters{
		D: key.D.Bytes(), DP: key.Precomputed.Dp.Bytes(), DQ: key.Precomputed.Dq.Bytes(), InverseQ: key.Precomputed.Qinv.Bytes(),
		Exponent: big.NewInt(int64(key.E)).Bytes(), Modulus: key.N.Bytes(), P: key.Primes[0].Bytes(), Q: key.Primes[1].Bytes(),
	}
	publicKey := object{"exponent": parameters.Exponent, "modulus": parameters.Modulus}
	return publicKey, errors.Join(a.save(keyFile, parameters), os.Chmod(a.path(keyFile), 0o600))
}

// loadKey rejects inconsistent parameters, as .NET's RSA.ImportParameters does.
func (p *process) loadKey() (*rsa.PrivateKey, error) {
	var parameters rsaParameters
	if err := p.load(keyFile, &parameters); err != nil {
		return nil, err
	}
	toInt := func(bigEndian []byte) *big.Int { return new(big.Int).SetBytes(bigEndian) }
	key := &rsa.PrivateKey{
		PublicKey:   rsa.PublicKey{N: toInt(parameters.Modulus), E: int(toInt(parameters.Exponent).Int64())},
		D:           toInt(parameters.D),
		Primes:      []*big.Int{toInt(parameters.P), toInt(parameters.Q)},
		Precomputed: rsa.PrecomputedValues{Dp: toInt(parameters.DP), Dq: toInt(parameters.DQ), Qinv: toInt(parameters.InverseQ)},
	}
	return key, key.Validate()
}

// signAssertion returns the client assertion and the URL to send it to, as in OAuthCredential.cs. GitHub's assertion
// has no valid signature, because the simulator verifies only Azure's.
func (c *client) signAssertion() (assertion, endpoint string, err error) {
	data := c.oauth.Data
	claims := jwt.MapClaims{"iss": data.ClientID, "sub": data.ClientID}
	if c.isGitHub() {
		assertion, err = jwt.NewWithClaims(jwt.SigningMethodPS256, claims).SigningString()
		return assertion + ".c2ln", data.AuthorizationURL, err
	}
	key, err := c.loadKey()
	if err != nil {
		return "", "", err
	}
	claims["aud"] = data.AuthorizationURL
	claims["exp"] = time.Now().Add(5 * time.Minute).Unix()
	assertion, err = jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(key)
	return assertion, cmp.Or(data.OAuthEndpointURL, data.AuthorizationURL), err
}
