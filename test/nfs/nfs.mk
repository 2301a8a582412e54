.PHONY: test-nfs

test-nfs: build bin/testbed ## Run the NFS suite in a QEMU guest; RUN=regexp picks tests
	go test -c -tags nfs -ldflags '-s -w' -o bin/nfs.test ./test/nfs
	@echo "CI=$(CI) CSI_MEDIC_TEST_IN_PLACE=1 CSI_MEDIC_TEST_BIN=/opt with-nfs nfs.test -test.v -test.timeout 8m -test.run '$(RUN)'" >bin/nfs.sh
	test/guest/run bin/nfs.sh test/nfs/with-nfs bin/nfs.test bin/csi-medic bin/testbed
