# A thick logical volume. Its group says which node it is on. To grow it, raise the size.
apiVersion: storage.deckhouse.io/v1alpha1
kind: LVMLogicalVolume
metadata:
  name: database
spec:
  lvmVolumeGroupName: node-1-data
  actualLVNameOnTheNode: database
  type: Thick
  size: 1Gi
