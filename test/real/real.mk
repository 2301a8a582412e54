.PHONY: test-real

# CIFS runs in the guest, and so do the disks if this kernel lacks btrfs or xfs.
REAL_IN_GUEST = ^TestCIFS$(shell [ "$$(grep -cwE 'btrfs|xfs' /proc/filesystems)" = 2 ] || echo '|^TestDisk')
REAL_TEST = bin/real.test -test.v -test.timeout 8m

test-real: build bin/testbed ## Test on s3fs, rclone, sshfs, CIFS, btrfs and xfs; needs root and test/real/install; RUN=regexp picks tests
	CGO_ENABLED=0 go test -c -tags real -ldflags '-s -w' -o bin/real.test ./test/real
	CSI_MEDIC_TEST_BIN=bin CSI_MEDIC_TEST_S3=bin/tools/s3/bin/rclone $(REAL_TEST) -test.parallel 4 -test.run '$(RUN)' -test.skip '$(REAL_IN_GUEST)'
	@tests=$$(bin/real.test -test.list '$(or $(RUN),.)' | grep -E '$(REAL_IN_GUEST)' | paste -sd '|'); [ -z "$$tests" ] || { \
		echo "modprobe -a cifs loop fuse btrfs xfs && CI=$(CI) CSI_MEDIC_TEST_BIN=/opt $(REAL_TEST:bin/%=%) -test.parallel 2 -test.run '^($$tests)$$'" >bin/real.sh && \
		test/guest/run bin/real.sh bin/real.test bin/csi-medic bin/testbed; }
