# French national LiDAR HD (six tiles of 50 m) and the orthophoto of one of them, by IGN.
#   geofuse stack examples/ign-lidar.yaml --out out/ign-layers
#   geofuse run examples/ign-lidar.yaml --out out/ign-buildings
# There are no labels, so the buildings come from the cloud alone. Scenes follow the finest source;
# leave out the image to map all six tiles.
target: buildings
resolution: 0.5
sources:
  image:
    sensor: optical
    path: ../../shared/data/samples/ign-lidarhd/ign-pdal-tools/color/test_data_rgb.tif
    crs: EPSG:2154
  lidar:
    sensor: lidar
    path: ../../shared/data/samples/ign-lidarhd/ign-pdal-tools/test_data_*.laz
    # classes: false   # ignore the provider's ground and building classes
