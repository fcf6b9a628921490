"""The libraries that knnstore is compared with, behind one interface."""

from tools.bench.peers.in_memory import FaissLSH, FastScan, Hnswlib, LoRANN, ScaNN, SymphonyQG, WideFaissLSH
from tools.bench.peers.ours import HyperplaneKnnstore, Knnstore
from tools.bench.peers.persistent import Annoy, Chroma, Hannoy, LanceDB, SqliteVec, Zvec

SYSTEMS = {
    system.name: system
    for system in (
        *(Knnstore, HyperplaneKnnstore),
        *(SymphonyQG, LoRANN, ScaNN, FastScan, Hnswlib),
        *(Zvec, LanceDB, Chroma, SqliteVec, Hannoy, Annoy),
        *(FaissLSH, WideFaissLSH),
    )
}
