"""The built-in models that stand alone. To add one, list it here."""

from probrec.models.base import Model
from probrec.models.gaussian.bpr import BPR
from probrec.models.gaussian.mf import MF, Bias
from probrec.models.gaussian.wmf import WMF
from probrec.models.neighbours.cotraining import CoTrain, CoTrainHybrid
from probrec.models.neighbours.ease import EASE
from probrec.models.neighbours.graph import GraphItem, GraphUser, GraphWalk
from probrec.models.neighbours.knn import ItemKNN, UserKNN
from probrec.models.neighbours.popular import Popular
from probrec.models.neural.autoencoder import TextAutoencoder
from probrec.models.neural.convmf import ConvMF
from probrec.models.neural.neumf import NeuMF
from probrec.models.neural.profile_dnn import ProfileDNN
from probrec.models.neural.skipgram import SkipGram
from probrec.models.poisson.hpf import HPF
from probrec.models.poisson.pfep import PFEP
from probrec.models.topics.ctmp import CTMP
from probrec.models.topics.lda import LDA, PLSA
from probrec.models.topics.neglda import NegLDA

_FOR_COUNTS = HPF, PFEP, CTMP, LDA, NegLDA, PLSA
_FOR_LISTS = WMF, BPR, EASE, ItemKNN, UserKNN, GraphUser, GraphItem, GraphWalk, Popular
_FOR_RATINGS = MF, Bias, CoTrain, CoTrainHybrid
_NEURAL = TextAutoencoder, ProfileDNN, NeuMF, ConvMF, SkipGram

ZOO: dict[str, type[Model]] = {
    model.name: model for model in (*_FOR_COUNTS, *_FOR_LISTS, *_FOR_RATINGS, *_NEURAL)
}
