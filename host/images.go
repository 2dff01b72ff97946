package host

import (
	"encoding/json"
	"log/slog"
	"path/filepath"

	"github.com/davit-run/davit/host/internal/load/document"
	"github.com/davit-run/davit/host/internal/load/module"
	"github.com/davit-run/davit/host/internal/load/oci"
	"github.com/davit-run/davit/host/internal/load/trust"
)

type (
	// ImagePolicy says who must have signed the images of each registry.
	ImagePolicy = trust.Policy
	// ImageRule is the part of an ImagePolicy for one prefix.
	ImageRule = trust.Rule
	// SignerIdentity is a keyless signer.
	SignerIdentity = trust.Identity
)

func (c Config) validateImages() *settingError {
	if _, err := oci.ParseMirrors(c.RegistryMirrors); err != nil {
		return &settingError{"registryMirrors", err.Error()}
	}
	if field, err := trust.Validate(c.ImagePolicy); err != nil {
		return &settingError{"imagePolicy." + field, err.Error()}
	}
	return nil
}

// setImagePolicy sets the one setting that has no flag.
func (l *configLoader) setImagePolicy(doc document.Document, text string) error {
	l.config.ImagePolicy = new(ImagePolicy)
	if err := json.Unmarshal([]byte(text), l.config.ImagePolicy); err != nil {
		return doc.Errorf("imagePolicy", "%v", err)
	}
	if field, err := trust.Validate(l.config.ImagePolicy); err != nil {
		return doc.Errorf("imagePolicy."+field, "%v", err)
	}
	return nil
}

// images reads every file that the settings name, so that a bad one stops the start and not some later load.
func (c Config) images(log *slog.Logger) (_ *module.Images, err error) {
	images := &module.Images{Client: oci.Client{CAFile: c.RegistryCA}}
	images.Mirrors, _ = oci.ParseMirrors(c.RegistryMirrors) // they have been validated
	if c.CacheDir != "" {
		images.Cache = &oci.Cache{Dir: filepath.Join(c.CacheDir, "images"), MaxBytes: int64(c.ImageCacheMiB) << 20, Log: log}
	}
	if _, err := images.Roots(); err != nil {
		return nil, err
	}
	images.Trust, err = trust.New(c.TrustedKeys, c.ImagePolicy)
	return images, err
}
