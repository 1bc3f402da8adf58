# Two dates of Sentinel-1 and Sentinel-2 from SSL4EO-S12, as one cube:
#   geofuse stack examples/ssl4eo.yaml --out ssl4eo
sources:
  s2:
    sensor: optical
    path: ../../shared/data/samples/ssl4eo-s12-sample/s2a
    indices: [NDVI]
  s1:
    sensor: sar
    path: ../../shared/data/samples/ssl4eo-s12-sample/s1
    scale: dB
cube: {tolerance_days: 30}  # The two pairs lie 3 and 21 days apart.
