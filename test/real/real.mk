.PHONY: test-real test-real-host test-real-guest

# CIFS runs in the guest, and so do the disks if this kernel lacks btrfs or xfs.
REAL_IN_GUEST = ^TestCIFS$(shell [ "$$(grep -cwE 'btrfs|xfs' /proc/filesystems)" = 2 ] || echo '|^TestDisk')
REAL_TEST = real.test -test.v -test.timeout 8m

test-real: test-real-host test-real-guest ## Test on s3fs, rclone, sshfs, CIFS, btrfs and xfs; needs root and test/real/install; RUN=regexp picks tests

test-real-host: build bin/testbed bin/real.test
	CSI_MEDIC_TEST_BIN=bin CSI_MEDIC_TEST_S3=bin/tools/s3/bin/rclone bin/$(REAL_TEST) -test.parallel 4 -test.run '$(RUN)' -test.skip '$(REAL_IN_GUEST)'

test-real-guest: build bin/testbed bin/real.test
	@tests=$$(bin/real.test -test.list '$(or $(RUN),.)' | grep -E '$(REAL_IN_GUEST)' | paste -sd '|'); [ -z "$$tests" ] || { \
		echo "modprobe -a cifs loop fuse btrfs xfs && CI=$(CI) CSI_MEDIC_TEST_BIN=/opt $(REAL_TEST) -test.parallel 2 -test.run '^($$tests)$$'" >bin/real.sh && \
		test/guest/run bin/real.sh bin/real.test bin/csi-medic bin/testbed; }

bin/real.test: FORCE
	go test -c -tags real -ldflags '-s -w' -o $@ ./test/real
