"""Raw gRPC calls, without the client."""

import grpc

from foldcut.v1.structdomain_pb2 import StructDomainServicePredictRequest as Request
from foldcut.v1.structdomain_pb2_grpc import StructDomainServiceStub


def predict_over_grpc(server, **request):
    with grpc.insecure_channel(server.address) as channel:
        return StructDomainServiceStub(channel).Predict(Request(**request)).chains
