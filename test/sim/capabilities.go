package sim

import "maps"

// AddCapabilities gives a record more capabilities, as a real agent has one for each environment variable.
func (a *Azure) AddCapabilities(id int64, capabilities map[string]string) {
	defer a.write()()
	maps.Copy(a.mustRecord(id).Capabilities, capabilities)
}
