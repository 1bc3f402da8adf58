# Buildings without labels, from six 50 m tiles of France's LiDAR HD and one orthophoto, by IGN.
#
# The tiles are test data of https://github.com/IGNF/ign-pdal-tools. Copy its folder test/data, as
# of commit ccb4819, to examples/data/ign, then:
#   geofuse stack examples/ign-lidar.yaml --out out/ign-layers
#   geofuse run examples/ign-lidar.yaml --out out/ign-buildings
#
# Scenes follow the finest source: leave out the image to map all six tiles.
target: buildings
resolution: 0.5
sources:
  image:
    sensor: optical
    path: data/ign/color/test_data_rgb.tif
    crs: EPSG:2154
  lidar:
    sensor: lidar
    path: data/ign/test_data_770??_6277??_LA93_IGN69.laz
    # classes: false   # ignore the provider's ground and building classes
