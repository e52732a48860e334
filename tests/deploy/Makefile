# Tests of deploy/, which `make test-deploy` runs from the repository's root. This gathers their tools.

CONDA_PACKAGES := kubernetes-server=1.34.3 kubernetes-helm=4.2.0 podman=5.8.2 runc=1.4.1
# No registry is asked for a base image: it is made of these.
BASE_PACKAGES := python3-pip,libibverbs1,ibverbs-providers,systemd
BASE_SUITE := bookworm
TOOLS := $(CACHE)/deploy-$(shell echo $(CONDA_PACKAGES) $(BASE_PACKAGES) $(BASE_SUITE) | sha256sum | cut -c1-12)

.PHONY: all downloads
all: downloads $(TOOLS)/base.tar
	DEPLOY_TOOLS=$(TOOLS) tests/deploy/sandbox .venv/bin/python -m pytest --timeout=900 -rs tests/deploy $(PYTEST_FLAGS)

downloads: $(TOOLS)/conda/.created $(TOOLS)/prometheus/.created

$(TOOLS)/conda/.created:
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(@D) --override-channels -c conda-forge $(CONDA_PACKAGES)
	touch $@

# conda-forge's build has no promtool. Debian's is only unpacked, since installing it starts a server.
$(TOOLS)/prometheus/.created:
	rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && apt-get download -qq -o APT::Sandbox::User=root prometheus \
		$$(apt-cache pkgnames promtool | grep -x promtool)
	cd $(@D) && for package in *.deb; do dpkg --extract $$package . || exit; done && rm *.deb
	touch $@

$(TOOLS)/base.tar:
	mkdir -p $@.root
	unshare --mount sh -ec 'mount -t tmpfs tmpfs $@.root; \
		debootstrap --variant=minbase --include=$(BASE_PACKAGES) $(BASE_SUITE) $@.root >$@.log 2>&1 \
			|| { tail -n 30 $@.log; exit 1; }; \
		tar --create --file=$@.partial --directory=$@.root --exclude=./var/cache/apt .'
	rmdir $@.root
	mv $@.partial $@
