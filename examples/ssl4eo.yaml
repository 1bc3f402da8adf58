# Two dates of Sentinel-1 and Sentinel-2 from SSL4EO-S12 (TUM and DLR), as one cube.
#
# This one place is test data of https://github.com/kai-tub/rico-hdl. Copy its folder
# integration_tests/tiffs/SSL4EO-S12 to examples/data/ssl4eo, then:
#   geofuse stack examples/ssl4eo.yaml --out out/ssl4eo
sources:
  s2: {sensor: optical, path: data/ssl4eo/s2a/0000200, indices: [NDVI]}
  s1: {sensor: sar, path: data/ssl4eo/s1/0000200, scale: dB}
cube: {tolerance_days: 30}  # The two pairs lie 3 and 21 days apart.
