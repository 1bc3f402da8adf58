# SpaceNet's WorldView-3 tiles as they come: degrees, 11-bit values and centrelines as GeoJSON.
#
# The ten tiles are the SpaceNet Roads sample (SpaceNet Partners, CC BY-SA 4.0), of which
# https://github.com/reachsumit/spacenet_data_for_google_colab has a copy. Copy its folder
# SpaceNet_Roads_Sample/AOI_2_Vegas_Roads_Sample to examples/data/las-vegas, then:
#   geofuse run examples/las-vegas.yaml --out out/las-vegas
#
# Without a `test`, blocks are held out for scoring.
target: roads
sources:
  image:
    sensor: optical
    path: data/las-vegas/MUL/*.tif
    bands: [5, 3, 2, 7]  # red, green, blue, near infrared
labels:
  path: data/las-vegas/geojson/spacenetroads
  width: 8
training: {crops: 2000}
