.PHONY: test-kernels

test-kernels: build bin/testbed ## Test on Linux 5.10, 6.1 and 6.12, and on a systemd node, in a QEMU guest; KERNEL=6.1 and RUN=regexp pick
	test/kernels/run '$(RUN)' $(or $(KERNEL),5.10 6.1 6.12)
