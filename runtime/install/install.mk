# docs/build.md describes these targets.
PREFIX ?= /usr/local
DIST ?= out/dist
PACKAGES += git dpkg-dev

quoted = '$(subst ','\'',$(1))'
INSTALL_ROOT = $(call quoted,$(DESTDIR)$(PREFIX))

.PHONY: install install-command uninstall dist deb deb-command

install deb: all
install deb: PARTS := command library
install-command deb-command: command
install-command deb-command: PARTS := command

install install-command:
	runtime/install/place.sh install $(INSTALL_ROOT) $(VERSION) $(PARTS)

uninstall:
	runtime/install/place.sh uninstall $(INSTALL_ROOT)

dist:
	@runtime/install/package.sh dist $(call quoted,$(DIST)) $(VERSION)

deb deb-command:
	@runtime/install/package.sh deb $(call quoted,$(DIST)) $(VERSION) '$(LUA_PACKAGES)' $(PARTS)
