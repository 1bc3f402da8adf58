# Roofs from six EnMAP tiles of Potsdam: 224 bands at 30 m, reduced to 8 principal components.
#
# The tiles are test data of https://github.com/EnMAP-Box/enmap-box (imagery by DLR, labels by the
# EnMAP-Box team). Copy its folder tests/testdata/external/specdeepmap/test_requierments to
# examples/data/enmap, then:
#   geofuse run examples/enmap.yaml --out out/enmap
#
# A 30 m pixel is larger than most houses, so the polygons are patches of roof, not buildings.
# Only 167 pixels are labelled as roof: the run shows the workflow, and its scores mean little.
target: buildings
sources:
  enmap: {sensor: hyperspectral, path: data/enmap/images}
labels:
  path: data/enmap/labels
  positive: [1]  # roof; 2 to 6 are pavement, low vegetation, trees, soil and water
  ignore: [0]
resolution: 10  # Finer than the data only so that held-out blocks are 320 m, not whole tiles.
model: {encoder: null}
training: {crops: 60, crop_size: 64}  # Too few to learn much: raise it.
